package daemon

import "testing"

func TestWhichServersGiveWay(t *testing.T) {
	running := Stamp{OnDemand: true, Program: "/usr/bin/airlock", Inode: 1, Built: 100}
	for name, test := range map[string]struct {
		client Stamp
		want   bool
	}{
		"itself":                {running, false},
		"itself, touched":       {Stamp{Program: running.Program, Inode: 1, Built: 200}, false},
		"a downgrade in place":  {Stamp{Program: running.Program, Inode: 2, Built: 50}, true},
		"a newer one elsewhere": {Stamp{Program: "/opt/airlock", Inode: 2, Built: 200}, true},
		"an older one":          {Stamp{Program: "/opt/airlock", Inode: 2, Built: 50}, false},
		"new settings":          {Stamp{Program: running.Program, Inode: 1, Built: 100, Settings: 7}, true},
	} {
		if got := running.givesWayTo(test.client); got != test.want {
			t.Errorf("to %s: %v", name, got)
		}
		shared := running
		if shared.OnDemand = false; shared.givesWayTo(test.client) {
			t.Errorf("serve gives way to %s", name)
		}
	}
}
