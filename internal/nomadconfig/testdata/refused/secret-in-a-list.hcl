data_dir = "/opt/nomad/data"
client { enabled = true }
consul { grpc_ca_file = ["hunter2"] }
