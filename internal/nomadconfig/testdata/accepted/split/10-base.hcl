data_dir = "/opt/nomad/data"
client { enabled = true }
