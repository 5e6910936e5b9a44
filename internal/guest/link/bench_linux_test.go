package link_test

import (
	"testing"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/guest/guesttest"
	"github.com/airlock-run/airlock/internal/guest/wire"
	"github.com/airlock-run/airlock/internal/testenv"
)

func BenchmarkCall(b *testing.B) {
	guest := guesttest.Start(b, nil)
	for b.Loop() {
		if _, err := guest.Configure(b.Context(), wire.Settings{}); err != nil {
			b.Fatal(err)
		}
	}
}

func BenchmarkTrue(b *testing.B) {
	guest := guesttest.Start(b, nil)
	request := api.ExecRequest{Argv: []string{testenv.Program(b, "true")}}
	for b.Loop() {
		if result, err := guest.Exec(b.Context(), request); err != nil || result.Exit.Code != 0 {
			b.Fatal(result, err)
		}
	}
}

func BenchmarkStdout(b *testing.B) {
	guest := guesttest.Start(b, nil)
	b.SetBytes(256 << 20)
	for b.Loop() {
		output, err := guest.Run(b.Context(), guesttest.Shell("dd if=/dev/zero bs=128k count=2048 status=none"))
		for err == nil {
			_, err = output.Next()
		}
		if output == nil || output.Exit.Reason != api.Exited {
			b.Fatal(err)
		}
		_ = output.Close()
	}
}
