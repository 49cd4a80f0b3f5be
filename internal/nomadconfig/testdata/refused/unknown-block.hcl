data_dir = "/opt/nomad/data"
client { enabled = true }
cache { size = 1 }
