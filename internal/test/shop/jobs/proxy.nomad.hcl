job "proxy" {
  group "proxy" {
    disconnect {
      lost_after = "72h"
      replace    = false
    }

    network {
      port "http" { static = 8080 }
    }

    task "haproxy" {
      driver       = "docker"
      kill_timeout = "1s"

      config {
        image        = "shop/base:1"
        network_mode = "host"
        args         = ["haproxy", "-db", "-f", "/secrets/haproxy.cfg"]
      }

      # In secrets/, so that after a power cut it can only come from the cache.
      template {
        destination = "secrets/haproxy.cfg"
        splay       = "0s"
        data        = <<-EOT
          global
            maxconn 100
          defaults
            mode http
            timeout connect 2s
            timeout client 10s
            timeout server 10s
          frontend shop
            bind {{ env "NOMAD_ADDR_http" }}
            use_backend %[query]
          {{ range $service := "orders till labels" | split " " }}
          backend {{ $service }}
          {{- range nomadService $service }}
            server {{ .AllocID }} {{ .Address }}:{{ .Port }}
          {{- end }}
          {{ end }}
        EOT
      }
    }
  }
}
