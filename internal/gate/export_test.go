package gate

const MaxHeld = maxHeld

// PretendHeld saves a test from starting that many goroutines.
func (g *Gate) PretendHeld(n int) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.held += n
}
