// Package cluster runs real Nomad, Vault and Consul agents on loopback,
// with links between them that can be cut. The end-to-end tests, the demo, the
// soak and the benchmarks share it. It needs Linux, but not root.
//
//	c, err := cluster.Start(ctx, cluster.Options{Vault: true, ACLs: true})
//	defer c.Close()
//	err = c.Vault.PutKV1(ctx, "app", map[string]string{"password": "one"})
//
//	holdover, err := cluster.BuildHoldover(ctx)
//	client, err := c.StartClient(ctx, cluster.ClientOptions{Holdover: holdover})
//	task, err := client.Run(ctx, cluster.Job{
//		Name:      "web",
//		Vault:     true,
//		Templates: []cluster.Template{{Text: `{{ with secret "kv1/app" }}{{ .Data.password }}{{ end }}`}},
//	})
//
//	c.Vault.Link.Stall()
//	// task.Alive(), task.PID(), task.Rendered(0) …
//	c.Vault.Link.Flow()
//
// # Types
//
// A [Cluster] holds the upstreams: its [Server] list, [Vault] and [Consul].
// Each is an [Agent], a process that can be stopped, frozen and started again
// on the same ports and data, and each has a [Link], the only way that clients
// reach it. The helpers here go around the links, so data can change during a
// cut. So does the traffic between servers.
//
// A [Client] is a Nomad client, stock or under Holdover. It runs a [Job], and
// a [Task] tells what became of it from the process table and from files,
// because Nomad can report a dead task as running.
//
// # Permissions
//
// Tasks may read every Nomad variable, Consul key and Vault secret, except
// those under "denied/" (in Nomad and Consul, only with [Options.ACLs]). To
// take access away, replace the Vault or Consul policy named [TaskPolicy], or
// delete the Nomad policy that is named after the job.
//
// # Clean-up
//
// [Cluster.Close] ends every process that descends from the cluster's agents,
// and removes their mounts and files. If the program dies first, by any
// signal, a watching process does the same.
//
// # Caveats
//
// Methods that wait give up when their context ends, or after two minutes.
//
// A client reports a restart a moment after it happens. Cut the servers within
// that moment and they take the allocation for pending, and replace it despite
// lost_after. Wait for [Task.State] to show the restart first.
//
// A stock client takes up to 30 s to notice that the servers are back.
//
// Consul 1.7.3 has no JWT login, so templates share the node's token, and
// Nomad places no job that has Consul services on it. Use [Consul.Register].
//
// Without [Options.Consul], agents get a Consul address on which nothing
// listens, since Nomad always has a default Consul cluster.
package cluster
