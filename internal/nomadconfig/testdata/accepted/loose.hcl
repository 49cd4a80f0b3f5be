data_dir = "/opt/nomad/data" // Größe: several bytes to a letter
CLIENT = {
  "enabled" = "true", Servers = [<<EOT
10.0.0.1
EOT
  , "${not.a.variable}"]
}
client "template" { stale_ok = "1" }
client { server_join = { retry_join = ["a"] } }
client { server_join { retry_join = ["b"], retry_max = "2" } }
consul { address = "unix:///run/consul.sock" }
consul { client_auto_join = "false", ssl = 0 }
consul { name = "second", address = "http://[::1]:8500/behind/proxy" }
vault { enabled = "t" }
vault { name = "second", enabled = 1, address = "unix:///run/vault.sock" }
