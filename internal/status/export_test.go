package status

const ReadEvery, AnswersPerDelay, MaxDelay = every, answersPerDelay, maxDelay

func (a *Announcer) Observe() { a.observe() }
