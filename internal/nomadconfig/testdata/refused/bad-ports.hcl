data_dir = "/opt/nomad/data"
client {
  enabled = true
  min_dynamic_port = 70000
}
