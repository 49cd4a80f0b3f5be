data_dir = "/opt/nomad/data"
client { enabled = "t" }
