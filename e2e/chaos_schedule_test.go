//go:build full

package e2e

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/nomad-holdover/holdover/nomad/structs"
)

type chaosAction string

// Faults of one upstream, each of which a chaosMend ends.
const (
	chaosCut       chaosAction = "cut"
	chaosStall     chaosAction = "stall"
	chaosErrorPage chaosAction = "error page"
	chaosSeal      chaosAction = "seal"
	chaosShutDown  chaosAction = "shut down"
	chaosMend      chaosAction = "mend"
)

// Actions that are over when their step is.
const (
	chaosFlap    chaosAction = "flap"
	chaosChange  chaosAction = "change"
	chaosSIGTERM chaosAction = "SIGTERM"
	chaosSIGKILL chaosAction = "SIGKILL"
	chaosReboot  chaosAction = "reboot"
	chaosCrash   chaosAction = "crash"
	chaosDeploy  chaosAction = "deploy"
	chaosNewJob  chaosAction = "new job"
	chaosStopJob chaosAction = "stop job"
)

// chaosBlackout is only drawn: it becomes a cut of every link.
const chaosBlackout chaosAction = "blackout"

type chaosStep struct {
	action chaosAction
	kind   structs.Kind  // empty if the action has no upstream
	pick   int           // settles the action's other choices, such as which job
	pause  time.Duration // before the next step
}

func (s chaosStep) String() string {
	return strings.TrimSpace(fmt.Sprintf("%s %s", s.action, s.kind))
}

// chaosDeck is shuffled and dealt again and again, so that even a short run
// meets nearly every action.
var chaosDeck = []chaosAction{
	chaosCut, chaosStall, chaosErrorPage, chaosSeal, chaosShutDown, chaosBlackout, chaosFlap,
	chaosChange, chaosChange, chaosChange, chaosChange,
	chaosSIGTERM, chaosSIGKILL, chaosReboot, chaosCrash,
	chaosDeploy, chaosNewJob, chaosNewJob, chaosStopJob,
}

// chaosPlan makes a schedule from the seed alone, so that a seed repeats its
// steps on any machine, and a longer run begins as a shorter one does.
type chaosPlan struct {
	rng    *rand.Rand
	now    time.Duration
	faults map[structs.Kind]chaosFault
	steps  []chaosStep
}

type chaosFault struct {
	action chaosAction
	until  time.Duration
}

func planChaos(seed uint64, length time.Duration) []chaosStep {
	p := chaosPlan{rng: rand.New(rand.NewPCG(seed, 0)), faults: map[structs.Kind]chaosFault{}}
	var hand []chaosAction
	for p.now < length {
		if len(hand) == 0 {
			hand = slices.Clone(chaosDeck)
			p.rng.Shuffle(len(hand), func(i, j int) { hand[i], hand[j] = hand[j], hand[i] })
		}
		p.mendDue(p.now)
		p.deal(hand[0])
		hand = hand[1:]
		pause := p.between(200*time.Millisecond, 6*time.Second)
		p.steps[len(p.steps)-1].pause = pause
		p.now += pause
	}
	p.mendDue(length + time.Hour)
	return p.steps
}

func (p *chaosPlan) deal(action chaosAction) {
	kind := allKinds[p.rng.IntN(len(allKinds))]
	// The longest outages outlast Vault tokens and identities.
	until := p.now + p.between(2*time.Second, 20*time.Second)
	if p.rng.IntN(3) == 0 {
		until += chaosIdentityTTL
	}
	switch action {
	case chaosBlackout:
		for _, kind := range allKinds {
			p.begin(chaosCut, kind, until)
		}
	case chaosCut, chaosStall:
		p.begin(action, kind, until)
	case chaosErrorPage:
		p.begin(action, allKinds[1+p.rng.IntN(2)], until) // Nomad's RPC is not HTTP
	case chaosSeal:
		p.begin(action, structs.KindVault, until)
	case chaosShutDown:
		p.begin(action, structs.KindNomad, p.now+p.between(0, 10*time.Second))
	case chaosFlap:
		p.mend(kind)
		p.add(action, kind)
	case chaosChange:
		p.makeWritable(kind)
		p.add(action, kind)
	case chaosDeploy, chaosNewJob, chaosStopJob:
		p.makeWritable(structs.KindNomad)
		p.add(action, "")
	default:
		p.add(action, "")
	}
}

func (p *chaosPlan) begin(action chaosAction, kind structs.Kind, until time.Duration) {
	p.mend(kind)
	p.faults[kind] = chaosFault{action, until}
	p.add(action, kind)
}

// makeWritable ends a fault that the test, which goes around the links, would
// feel too.
func (p *chaosPlan) makeWritable(kind structs.Kind) {
	if action := p.faults[kind].action; action == chaosSeal || action == chaosShutDown {
		p.mend(kind)
	}
}

func (p *chaosPlan) mendDue(by time.Duration) {
	for _, kind := range slices.Sorted(maps.Keys(p.faults)) {
		if p.faults[kind].until <= by {
			p.mend(kind)
		}
	}
}

func (p *chaosPlan) mend(kind structs.Kind) {
	if _, faulty := p.faults[kind]; faulty {
		delete(p.faults, kind)
		p.add(chaosMend, kind)
	}
}

func (p *chaosPlan) add(action chaosAction, kind structs.Kind) {
	p.steps = append(p.steps, chaosStep{action: action, kind: kind, pick: p.rng.IntN(1 << 20)})
}

func (p *chaosPlan) between(least, most time.Duration) time.Duration {
	return least + time.Duration(p.rng.Int64N(int64(most-least)))
}
