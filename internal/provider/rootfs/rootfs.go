// Package rootfs holds what providers share in building a sandbox's filesystem:
// the files of /etc that an image need not have, the guest, and the rules for mounts.
package rootfs

import "strings"

// Hostname is the name of every sandbox.
const Hostname = "airlock"

// The network's files, which are the same over every image.
const (
	Hosts      = "127.0.0.1\tlocalhost\n127.0.0.1\t" + Hostname + "\n::1\tlocalhost ip6-localhost ip6-loopback\n"
	ResolvConf = "nameserver 127.0.0.1\n"
)

// Etc returns the files to put in an image's /etc, by name. read returns the
// image's own file of a name, or nothing. shell is the user's login shell.
func Etc(read func(name string) string, shell string) map[string]string {
	files := Accounts(read("passwd"), read("group"), shell)
	files["gitconfig"] = "[user]\n\tname = Airlock\n\temail = user@airlock.invalid\n" + read("gitconfig")
	files["hostname"] = Hostname + "\n"
	files["hosts"] = Hosts
	files["resolv.conf"] = ResolvConf
	files["nsswitch.conf"] = "passwd: files\ngroup: files\nshadow: files\nhosts: files dns\nservices: files\nprotocols: files\n"
	return files
}

// Accounts returns passwd and group, by name, with the sandbox's user added.
func Accounts(passwd, group, shell string) map[string]string {
	return map[string]string{
		"passwd": withAccounts(passwd,
			"root:x:0:0:root:/root:"+shell, "user:x:1000:1000:user:/home/user:"+shell, "nobody:x:65534:65534:nobody:/nonexistent:/bin/false"),
		"group": withAccounts(group, "root:x:0:", "user:x:1000:", "nogroup:x:65534:"),
	}
}

// withAccounts adds our entries to a passwd or group file. Ours for the user
// comes before any other with its id; for the rest, the image's own stand.
func withAccounts(file, root, user, nobody string) string {
	var others strings.Builder
	for line := range strings.Lines(file) {
		line = strings.TrimRight(line, "\r\n")
		switch name, _, _ := strings.Cut(line, ":"); {
		case name == "root":
			root = line
		case strings.HasPrefix(nobody, name+":"):
			nobody = line
		case name != "user" && line != "":
			others.WriteString(line + "\n")
		}
	}
	return root + "\n" + user + "\n" + others.String() + nobody + "\n"
}
