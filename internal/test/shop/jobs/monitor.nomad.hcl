job "monitor" {
  type = "system"

  group "monitor" {
    disconnect {
      lost_after = "72h"
      replace    = false
    }

    network {
      port "http" { static = 9100 }
    }

    task "monitor" {
      driver       = "exec"
      kill_timeout = "1s"
      vault {}

      config {
        command = "/bin/busybox"
        args    = ["httpd", "-f", "-p", "${NOMAD_PORT_http}", "-h", "/www"]
      }

      template {
        destination = "secrets/key"
        splay       = "0s"
        data        = "{{ with secret \"kv2/monitor\" }}{{ .Data.data.key }}{{ end }}"
      }
    }
  }
}
