job "orders" {
  group "orders" {
    disconnect {
      lost_after = "72h"
      replace    = false
    }

    network {
      mode = "bridge"
      port "http" { to = 80 }
    }

    service {
      name     = "orders"
      provider = "nomad"
      port     = "http"
    }

    task "migrate" {
      driver = "docker"
      lifecycle { hook = "prestart" }

      config {
        image = "shop/base:1"
        args  = ["sh", "-c", "echo done >>/alloc/data/migrations"]
      }
    }

    task "prices" {
      driver       = "docker"
      kill_timeout = "1s"
      lifecycle {
        hook    = "prestart"
        sidecar = true
      }

      config {
        image = "shop/base:1"
        args  = ["httpd", "-f", "-p", "127.0.0.1:9000", "-h", "/secrets"]
      }

      template {
        destination = "secrets/price"
        splay       = "0s"
        data        = "{{ with nomadVar \"nomad/jobs/orders\" }}{{ .price }}{{ end }}"
      }
    }

    task "orders" {
      driver       = "docker"
      kill_timeout = "1s"
      vault {}

      config {
        image = "shop/base:1"
        args  = ["httpd", "-f", "-p", "80", "-h", "/www"]
      }

      template {
        destination = "secrets/env"
        env         = true
        splay       = "0s"
        data        = <<-EOT
          PGHOST={{ env "attr.unique.network.ip-address" }}
          PGDATABASE=postgres
          {{ with secret "database/creds/orders" }}
          PGUSER={{ .Data.username }}
          PGPASSWORD={{ .Data.password | toJSON }}
          {{ end }}
        EOT
      }
    }
  }
}
