client {
  template {
    stale_ok     = true
    stale_reboot = true
  }
}

plugin "docker" {
  config {
    infra_image = "shop/pause:1"

    gc {
      image = false
    }
  }
}
