package rootfs

import "testing"

func TestAccountsJoinTheImagesOwn(t *testing.T) {
	got := withAccounts("root:own\r\nnode:1000\r\n\r\nuser:500\r\nnobody:own", "root:ours", "user:1000", "nobody:ours")
	if want := "root:own\nuser:1000\nnode:1000\nnobody:own\n"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
