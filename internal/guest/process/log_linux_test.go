package process

import (
	"encoding/json"
	"math/rand/v2"
	"testing"

	"github.com/airlock-run/airlock/api"
)

// Whatever is written, evicted and shrunk, a reader gets the right bytes and streams at the right offsets.
func TestLogKeepsOffsets(t *testing.T) {
	for seed := range uint64(40) {
		random := rand.New(rand.NewPCG(seed, 0))
		log := newLog()
		var written []byte // a byte's lowest bit tells its stream
		for range random.IntN(300) {
			buf, stream := buffers.Get().(*[bufferSize]byte), random.IntN(4)/3
			n := 1 + random.IntN(bufferSize>>random.IntN(1+int(seed%18)))
			for i := range n {
				buf[i] = byte((len(written)+i)%127<<1 | stream)
			}
			written = append(written, buf[:n]...)
			log.add(api.FrameStdout+api.FrameType(stream), buf, n)
			if random.IntN(100) == 0 {
				log.shrink(minLog << random.IntN(12))
			}
			if _, weight, _ := log.state(); weight > logHead+logTail+bufferSize {
				t.Fatalf("seed %d: the log weighs %d", seed, weight)
			}
		}
		log.finish(api.Exit{})

		offset := random.IntN(len(written)+1) * random.IntN(2)
		complete := log.attach(int64(offset), true).copyTo(t.Context(), func(frame api.Frame) error {
			switch frame.Type {
			case api.FrameGap:
				var gap int
				if err := json.Unmarshal(frame.Payload, &gap); err != nil || offset == 0 || offset+gap >= len(written) {
					t.Fatalf("seed %d: a gap of %s at %d hides the head or the tail", seed, frame.Payload, offset)
				}
				offset += gap
			case api.FrameStdout, api.FrameStderr:
				for _, b := range frame.Payload {
					if b != written[offset] || api.FrameStdout+api.FrameType(b&1) != frame.Type {
						t.Fatalf("seed %d: wrong byte or stream at %d", seed, offset)
					}
					offset++
				}
			}
			return nil
		})
		if !complete || offset != len(written) {
			t.Errorf("seed %d: ended at %d of %d", seed, offset, len(written))
		}
	}
}
