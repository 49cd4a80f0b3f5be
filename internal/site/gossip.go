package site

import (
	"cmp"
	"context"
	"crypto/hkdf"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"net"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/memberlist"

	"github.com/nomad-holdover/holdover/internal/wait"
)

const (
	// These are long, to save bytes. Neither a change nor a death waits for them.
	probeEvery  = 2 * time.Second
	repairEvery = time.Minute

	streamTimeout = 5 * time.Second
	listenAgain   = 2 * time.Second
)

// gossip is a Site while it listens.
type gossip struct {
	*Site
	self       statement // less its records and version
	network    Network
	list       *memberlist.Memberlist
	keys       *memberlist.Keyring
	work       wait.Signal
	signs      *signs
	exchanging sync.Map // by address

	lock    sync.Mutex
	members map[string]*member
	reached map[string]bool // of the addresses to join
}

// listen goes on trying, since the node's address may come late.
func (s *Site) listen(ctx context.Context) {
	for ctx.Err() == nil {
		g, err := s.open()
		if err == nil {
			s.Log.Info("listening to the site", "site", s.Name, "address", g.self.Address)
			g.run(ctx)
			return
		}
		s.mu.Lock()
		if s.problem != err.Error() {
			s.problem = err.Error()
			s.Log.Error("cannot listen to the site; trying again", "error", err)
		}
		s.mu.Unlock()
		wait.For(ctx, listenAgain)
	}
}

func (s *Site) open() (g *gossip, err error) {
	id, name, host := s.Node.Identity()
	if host = cmp.Or(s.Host, host); id == "" || host == "" {
		return nil, errors.New("the client has named no address for the node; set stale_site_address")
	}
	g = &gossip{Site: s, signs: newSigns(), members: map[string]*member{}, reached: map[string]bool{}, keys: &memberlist.Keyring{}}
	g.self = statement{Node: id, Run: rand.Text()[:6], Name: name, Address: net.JoinHostPort(host, strconv.Itoa(s.Port)), Region: s.Region}
	listen := s.Listen
	if listen == nil {
		listen = ListenLAN
	}
	if g.network, err = listen(g.self.Address); err != nil {
		return nil, err
	}
	s.mu.Lock()
	g.useKeys(s.Secrets)
	s.mu.Unlock()

	config := memberlist.DefaultLANConfig()
	config.Name, config.AdvertiseAddr, config.AdvertisePort, config.BindPort = g.self.member(), host, s.Port, s.Port
	config.Transport, config.Keyring, config.Delegate, config.Events = g.network, g.keys, g, g
	config.ProbeInterval, config.PushPullInterval, config.TCPTimeout = probeEvery, repairEvery, streamTimeout
	config.Logger = s.Log.Named("site").StandardLogger(&hclog.StandardLoggerOptions{ForceLevel: hclog.Debug})
	if g.list, err = memberlist.Create(config); err != nil {
		return nil, errors.Join(err, g.network.Shutdown())
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.gossip, s.problem = g, ""
	g.useKeys(s.Secrets) // a reload may have come meanwhile
	return g, nil
}

// run does not leave at its end: the node's tasks go on, and so must its place in the lists.
func (g *gossip) run(ctx context.Context) {
	defer func() { _ = g.list.Shutdown() }()
	var wg sync.WaitGroup
	defer wg.Wait()
	wg.Go(func() { g.join(ctx) })
	wg.Go(func() { g.watch(ctx) })
	wait.Loop(ctx, resendAfter, func(context.Context) bool { return g.send(&wg) }, g.work.Next, g.Changed)
}

// SetSecrets takes the key file as it is at a reload.
func (s *Site) SetSecrets(secrets [][]byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.Secrets = secrets; s.gossip != nil {
		s.gossip.useKeys(secrets)
	}
}

// useKeys speaks with the first, and hears all. A key is bound to the site's
// name, so that two sites which share a secret by mistake stay apart.
func (g *gossip) useKeys(secrets [][]byte) {
	var keys [][]byte
	// None of these can fail on keys of this length, taken in this order.
	for _, secret := range secrets {
		key, _ := hkdf.Key(sha256.New, secret, nil, "holdover site "+g.Name, 32)
		keys = append(keys, key)
		_ = g.keys.AddKey(key)
	}
	_ = g.keys.UseKey(keys[0])
	for _, old := range slices.Clone(g.keys.GetKeys()) {
		if !slices.ContainsFunc(keys, func(key []byte) bool { return slices.Equal(key, old) }) {
			_ = g.keys.RemoveKey(old)
		}
	}
}
