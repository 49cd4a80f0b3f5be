// Holdover keeps a Nomad client's tasks running on the last answers that their
// templates got, while the Nomad servers, Consul or Vault are away.
package main

import (
	"os"

	"github.com/nomad-holdover/holdover/command"
)

func main() {
	os.Exit(command.Run(os.Args[1:]))
}
