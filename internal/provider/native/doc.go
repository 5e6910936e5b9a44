// Package native runs sandboxes on the server's own Linux kernel, with
// namespaces, cgroups, an overlay and seccomp. It needs no root and no other program.
//
// Its directory holds:
//
//	volumes/NAME/     labels.json, workspace/ and home/
//	layers/NAME/      labels.json and a directory for each overlay
//	sandboxes/NAME/   labels.json; layer/, if the root's changes must last
//	    run/          all that lasts from one start to the next stop
//	bases/KEY/        generated layers, valid until the machine restarts
//	trash/            being deleted
package native
