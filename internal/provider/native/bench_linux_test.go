package native_test

import (
	"runtime"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/airlock-run/airlock/internal/image/imagetest"
	"github.com/airlock-run/airlock/internal/provider"
	"github.com/airlock-run/airlock/internal/provider/providertest"
	"github.com/airlock-run/airlock/internal/testenv"
)

var runTrue = providertest.Command("/bin/true")

// BenchmarkLifecycle reports the median of each step. Create and Connect run to a first command's result.
func BenchmarkLifecycle(b *testing.B) {
	for name, ref := range map[string]string{"host": "host", "host-no-spare": "host", "busybox": imagetest.Busybox(b)} {
		b.Run(name, func(b *testing.B) {
			m := newMachine(b)
			m.cold = name == "host-no-spare"
			f := m.fixture(b, ref)
			samples := map[string][]time.Duration{}
			timed := func(step string, run func()) {
				time.Sleep(20 * time.Millisecond) // the kernel takes the last sandbox apart in the background
				start := time.Now()
				run()
				samples[step] = append(samples[step], time.Since(start))
			}
			for b.Loop() {
				var spec provider.Spec
				timed("volume", func() { spec = f.Spec(b) })
				timed("create", func() { f.Start(b, spec).Output(b, runTrue) })
				timed("inspect", func() { f.WantState(b, spec.Name, provider.Running) })
				timed("stop", func() { testenv.Check(b, f.Stop(b.Context(), spec.Name)) })
				timed("connect", func() { f.Attach(b, spec).Output(b, runTrue) })
				timed("remove", func() { testenv.Check(b, f.Remove(b.Context(), spec.Name)) })
			}
			for step, times := range samples {
				slices.Sort(times)
				b.ReportMetric(times[len(times)/2].Seconds()*1000, step+"-ms")
			}
			b.ReportMetric(0, "ns/op")
		})
	}
}

// BenchmarkBurst creates 50 sandboxes at once, and leaves them idle while it creates the next 50.
func BenchmarkBurst(b *testing.B) {
	f := newMachine(b).fixture(b, "")
	for b.Loop() {
		b.StopTimer()
		specs := make([]provider.Spec, 50)
		for i := range specs {
			specs[i] = f.Spec(b)
		}
		b.StartTimer()
		var burst sync.WaitGroup
		for _, spec := range specs {
			burst.Go(func() { f.Start(b, spec).Output(b, runTrue) })
		}
		burst.Wait()
	}
	var memory runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&memory)
	threads, _ := runtime.ThreadCreateProfile(nil)
	b.ReportMetric(float64(memory.HeapInuse+memory.StackInuse)/1024/float64(50*b.N), "server-KiB/sandbox")
	b.ReportMetric(float64(threads), "threads")
}
