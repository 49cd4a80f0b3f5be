job "labels" {
  group "labels" {
    disconnect {
      lost_after = "72h"
      replace    = false
    }

    network {
      mode = "host"
      port "http" {}
    }

    service {
      name     = "labels"
      provider = "nomad"
      port     = "http"
    }

    task "labels" {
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
          {{ with secret "pki/issue/app" "common_name=labels.shop" "ttl=1h" }}
          {{ .Data.certificate }}
          {{ .Data.private_key }}
          {{ end }}
        EOT
      }
    }
  }
}
