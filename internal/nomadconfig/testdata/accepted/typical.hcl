# A hardened client, as most people write one.
data_dir   = "/opt/nomad/data"
region     = "eu"
datacenter = "edge-1"

client {
  enabled = true
  servers = [
    "10.0.0.1:4647", # rack ] one
    /* "10.0.0.9", */
    "10.0.0.2",
  ]
  server_join {
    retry_join     = ["provider=aws tag_key=role secret_access_key=hunter2", "nomad.example.com"]
    retry_interval = "15s"
    retry_max      = 3
  }
  options {
    "env.denylist" = "OURS"
  }
  meta {
    servers = "not a list of ours"
  }
  template {
    stale_ok    = true
    stale_limit = "24h"
    vault_retry {
      attempts = 3
    }
  }
}

consul {
  address = "10.0.0.5:8500"
  token   = "hunter2"
  auth    = "me:hunter2"
  tags    = ["edge"]
}

vault {
  enabled = true
  address = "https://vault.example.com:8200/prefix/"
}

plugin "raw_exec" {
  config {
    enabled = true
  }
}
