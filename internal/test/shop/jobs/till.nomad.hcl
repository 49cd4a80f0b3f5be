job "till" {
  group "till" {
    disconnect {
      lost_after = "72h"
      replace    = false
    }

    network {
      mode = "bridge"
      port "http" {}
    }

    service {
      name     = "till"
      provider = "nomad"
      port     = "http"
    }

    task "till" {
      driver       = "exec"
      kill_timeout = "1s"
      vault {}

      config {
        command = "/bin/busybox"
        args    = ["httpd", "-f", "-p", "${NOMAD_PORT_http}", "-h", "/www"]
      }

      template {
        destination = "secrets/tls.pem"
        splay       = "0s"
        data        = <<-EOT
          {{ with pkiCert "pki/issue/app" "common_name=till.shop" "ttl=1h" }}
          {{ .Cert }}
          {{ .Key }}
          {{ end }}
        EOT
      }
    }
  }
}
