data_dir = "/opt/nomad/data"
client { enabled = true }
consul "second" { address = "a:1" }
