package gate

const MaxWaiting = maxWaiting

// PretendWaiting saves a test from starting that many goroutines.
func (g *Gate) PretendWaiting(n int) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.waiting += n
}

// Records counts the queries that the Gate knows of.
func (g *Gate) Records() (n int) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, records := range g.records {
		n += len(records)
	}
	return n
}
