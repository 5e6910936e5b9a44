package link

import "github.com/airlock-run/airlock/api"

// Capture keeps up to limit bytes of a stream, half from each end.
type Capture struct {
	limit      int
	head, tail []byte
	total      int64
}

// NewCapture returns an empty Capture.
func NewCapture(limit int) *Capture { return &Capture{limit: limit} }

// Write implements io.Writer, and never fails.
func (c *Capture) Write(data []byte) (int, error) {
	c.add(data)
	return len(data), nil
}

func (c *Capture) tailLimit() int { return c.limit - c.limit/2 }

func (c *Capture) add(data []byte) {
	c.total += int64(len(data))
	n := min(len(data), c.limit/2-len(c.head))
	c.head = append(c.head, data[:n]...)
	c.tail = append(c.tail, data[n:]...)
	if keep := c.tailLimit(); len(c.tail) > 4*keep {
		c.tail = append(c.tail[:0], c.tail[len(c.tail)-keep:]...)
	}
}

// Output returns what was kept.
func (c *Capture) Output() api.Output {
	if c.total <= int64(c.limit) {
		return api.Output{Head: append(c.head, c.tail...)}
	}
	return api.Output{Head: c.head, Omitted: c.total - int64(c.limit), Tail: c.tail[len(c.tail)-c.tailLimit():]}
}
