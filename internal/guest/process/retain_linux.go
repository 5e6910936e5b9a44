package process

import (
	"slices"

	"github.com/airlock-run/airlock/api"
)

// What is kept of finished commands, the latest first.
const (
	maxFinished  = 128
	maxArgvBytes = 1 << 20
	unreadBudget = 8 << 20   // for logs that no reader has seen to the end
	readBudget   = 128 << 10 // for the others
	minLog       = 512
)

// retire records a command's exit. The caller holds t.mu.
func (t *Table) retire(p *process, exit api.Exit) {
	p.log.finish(exit)
	close(p.done)
	t.finished = append(t.finished, p)

	keep, argvBytes := 0, 0
	for _, kept := range slices.Backward(t.finished) {
		if keep == maxFinished || argvBytes > maxArgvBytes {
			break
		}
		keep++
		for _, arg := range kept.info.Argv {
			argvBytes += len(arg)
		}
	}
	forget := len(t.finished) - keep
	t.all = slices.DeleteFunc(t.all, func(p *process) bool { return slices.Contains(t.finished[:forget], p) })
	for _, old := range t.finished[:forget] {
		old.log.shrink(minLog) // a daemon may still write to it
	}
	t.finished = slices.Delete(t.finished, 0, forget)
	t.shrinkLogs(unreadBudget)
}

// Trim gives up most of the output that has been read already. It is for when the guest is idle.
func (t *Table) Trim() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.shrinkLogs(readBudget)
}

func (t *Table) shrinkLogs(forRead int) {
	budgets := map[bool]int{true: forRead, false: unreadBudget}
	for _, p := range slices.Backward(t.finished) {
		read := p.delivered.Load()
		p.log.shrink(max(budgets[read], minLog))
		_, weight, _ := p.log.state()
		budgets[read] -= weight
	}
}
