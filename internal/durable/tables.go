package durable

// Name is a table's name in its file.
type Name string

// The tables of cache.db. Their names, and the exported fields of their
// records, are the storage format.
const (
	Answers      Name = "answers"       // the last answer to each query
	StaleMarks   Name = "stale-marks"   // since when an answer has stood in
	Overrides    Name = "overrides"     // operators' answers
	Freeze       Name = "freeze"        // an operator's hold on every change
	Stops        Name = "stops"         // allocations that an operator has stopped
	Allocs       Name = "allocs"        // tasks, their progress and the hashes of their tokens
	AllocBodies  Name = "alloc-bodies"  // allocations as the servers last sent them
	AllocUpdates Name = "alloc-updates" // the client's last report on each
	Reconnects   Name = "reconnects"    // allocations whose report the servers wait for
	Unheard      Name = "unheard"       // allocations whose last report did not arrive
	TaskEvents   Name = "task-events"   // our own, to be added to every report
	Identities   Name = "identities"    // each allocation's signed JWTs
	Reboot       Name = "reboot"        // the last list of allocations
	Revivals     Name = "revivals"      // how far each has come, and the attempts so far
	SiteRecords  Name = "site-records"  // this node's last write to each service
	SitePeers    Name = "site-peers"    // the other nodes of its site, and theirs
	Fingerprints Name = "fingerprints"  // what Consul and Vault last said of themselves
	Presence     Name = "presence"      // when Nomad last ran behind the relays
	Upstreams    Name = "upstreams"     // their health
	Servers      Name = "servers"       // the addresses that they advertise
	Node         Name = "node"          // its ID, secret and tokens
	ACLsDisabled Name = "acls-disabled"
	Ports        Name = "ports" // of the relays
	Clock        Name = "clock"

	// There is one of these for each cluster; see Name.Of.
	VaultTokens Name = "task-tokens/"
	// OldVaultTokens is read only by package migrate.
	OldVaultTokens Name = "vault-tokens/"
	ConsulLogins   Name = "consul-logins/"
)

// logTable is the one table of journal.db and of queue.db.
const logTable = "log"

// Of returns the name of one cluster's table.
func (n Name) Of(cluster string) Name { return n + Name(cluster) }
