package services

import (
	"github.com/nomad-holdover/holdover/internal/site/catalog"
	"github.com/nomad-holdover/holdover/internal/upstream/rpcwire"
)

// Records is told of every write, and again when the servers have taken it.
type Records interface {
	Wrote(catalog.Record)
	// Waiting is Wrote, for a write of an earlier run.
	Waiting(catalog.Record)
}

// record has index zero for a write that is queued.
func (q *Queue) record(w Write, index uint64) catalog.Record {
	if w.Service == nil {
		return catalog.Record{Service: catalog.Service{ID: w.ID, Namespace: w.Namespace, NodeID: q.link.Node.ID()}, Removed: true, Index: index}
	}
	return catalog.Record{Service: Decode(w.Service), Index: index}
}

// Decode reads a registration.
func Decode(v rpcwire.Value) catalog.Service {
	return catalog.Service{
		ID: v.Get("ID").Text(), ServiceName: v.Get("ServiceName").Text(), Namespace: v.Get("Namespace").Text(),
		NodeID: v.Get("NodeID").Text(), Datacenter: v.Get("Datacenter").Text(), JobID: v.Get("JobID").Text(), AllocID: v.Get("AllocID").Text(),
		Tags: v.Get("Tags").Texts(), Address: v.Get("Address").Text(), Port: int(v.Get("Port").Uint()), ModifyIndex: v.Get("ModifyIndex").Uint(),
	}
}

// Encode writes all that a template can see of a registration.
func Encode(s catalog.Service) rpcwire.Value {
	return rpcwire.Map{
		"ID": rpcwire.Text(s.ID), "ServiceName": rpcwire.Text(s.ServiceName), "Namespace": rpcwire.Text(s.Namespace),
		"NodeID": rpcwire.Text(s.NodeID), "Datacenter": rpcwire.Text(s.Datacenter), "JobID": rpcwire.Text(s.JobID), "AllocID": rpcwire.Text(s.AllocID),
		"Tags": rpcwire.Texts(s.Tags), "Address": rpcwire.Text(s.Address), "Port": rpcwire.Uint(uint64(s.Port)),
	}.Value()
}
