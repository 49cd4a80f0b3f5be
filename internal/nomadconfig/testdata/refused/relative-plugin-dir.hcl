data_dir = "/opt/nomad/data"
plugin_dir = "plugins"
client { enabled = true }
