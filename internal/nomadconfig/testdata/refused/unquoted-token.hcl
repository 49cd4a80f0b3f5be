data_dir = "/opt/nomad/data"
client { enabled = true }
consul { token = hunter2 }
