variable "database" {
  default = "kv/db"
}

job "web" {
  group "web" {
    task "app" {
      driver = "docker"
      config {
        image = "example/web:1.4"
      }

      vault {}

      template {
        destination = "secrets/env"
        env         = true
        data        = <<-EOT
          {{ with secret "${var.database}" }}PASSWORD={{ .Data.data.password }}{{ end }}
          {{ with env "NOMAD_JOB_ID" | nomadVar }}MODE={{ .mode }}{{ end }}
        EOT
      }
    }
  }
}
