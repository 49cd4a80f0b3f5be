data_dir = "/opt/nomad/data"
client {
  enabled = true
  servers = ["a"]
  servers = ["b"]
}
