package baselayer

import (
	"bytes"
	"fmt"
	"hash/fnv"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sys/unix"
)

// systemDirs are the host's directories that the host image shows, or its links of those names.
var systemDirs = []string{"/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32"}

// HostMasks are the configuration directories inside the system directories.
var HostMasks = []string{"/usr/etc", "/usr/local/etc"}

// PackageDatabase is shown only to root setup, and in the layers that it leaves.
const PackageDatabase = "/var/lib/dpkg"

// HostVersion changes when programs or libraries are installed, upgraded or removed on the machine at root.
func HostVersion(root string) string {
	paths, _ := filepath.Glob(filepath.Join(root, "usr/local/*/bin")) // such as Go's; the pattern is sound
	for _, name := range []string{"usr/bin", "usr/sbin", "usr/local/bin", "usr/local/sbin", "etc/alternatives", "etc/ld.so.cache", PackageDatabase + "/status"} {
		paths = append(paths, filepath.Join(root, name))
	}
	sum := fnv.New64a()
	for _, path := range paths {
		if info, err := os.Stat(path); err == nil {
			fmt.Fprintln(sum, path, info.ModTime().UnixNano())
		}
	}
	return strconv.FormatUint(sum.Sum64(), 16)
}

// publicFiles is all that the host image takes from /etc.
var publicFiles = []string{
	"alternatives", "ld.so.cache", "ld.so.conf", "ld.so.conf.d", "ld-musl-*.path", "localtime", "timezone", "os-release", "debian_version",
	"services", "protocols", "mime.types", "shells", "inputrc", "terminfo", "fonts", "matplotlibrc",
	"ssl/certs", "ssl/cert.pem", "ssl/ca-bundle.pem", "ssl/openssl.cnf", "ca-certificates/extracted", "crypto-policies/back-ends",
	"pki/ca-trust/extracted", "pki/tls/certs", "pki/tls/cert.pem", "pki/tls/openssl.cnf", "pki/java/cacerts",
	"java", "java-*-openjdk", "maven/m2.conf", "maven/logging",
}

// packageFiles is what root setup also takes from /etc, for dpkg and apt.
var packageFiles = []string{
	"dpkg/origins", "debconf.conf", "adduser.conf", "login.defs", "ucf.conf",
	"apt/sources.list", "apt/sources.list.d", "apt/trusted.gpg", "apt/trusted.gpg.d", "apt/keyrings",
}

var urlWithLogin = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`://[^/\s]*@`) })

// SystemDirs returns the host's real system directories.
func SystemDirs() []string {
	return slices.DeleteFunc(slices.Clone(systemDirs), func(dir string) bool {
		info, err := os.Lstat(dir)
		return err != nil || !info.IsDir()
	})
}

// CanBeWorkdir reports whether the host image can have its workspace at dir. The system
// directories are read-only, so none can be made in them, and the sandbox needs them whole.
func CanBeWorkdir(dir string) bool {
	for _, system := range systemDirs {
		if dir == system {
			return false
		}
		if strings.HasPrefix(dir, system+"/") {
			info, err := os.Stat(dir)
			return err == nil && info.IsDir()
		}
	}
	return true
}

// HostStamp changes when installing software changes the public files: that
// replaces entries of /etc or of one of these directories.
func HostStamp() string {
	var stamp []byte
	for _, path := range []string{"/etc", "/etc/alternatives", "/etc/ssl/certs", "/etc/pki/ca-trust/extracted/pem", "/etc/ca-certificates/extracted"} {
		var stat unix.Stat_t
		_ = unix.Stat(path, &stat)
		stamp = fmt.Append(stamp, stat.Ctim)
	}
	return string(stamp)
}

// AddHost adds the host image's mount points and public files.
func (l *Layer) AddHost() {
	for _, dir := range systemDirs {
		if target, err := os.Readlink(dir); err == nil {
			l.symlink(target, dir[1:])
		}
	}
	for _, dir := range SystemDirs() {
		l.mkdir(dir[1:], 0o755)
	}
	l.addLocal()
	for _, service := range []string{"su", "su-l", "runuser", "runuser-l"} { // only root can use them
		l.write("etc/pam.d/"+service, "auth sufficient pam_rootok.so\nauth required pam_deny.so\naccount required pam_permit.so\nsession required pam_permit.so\n")
	}
	l.mkdir("root", 0o755)
	l.mkdir("opt", 0o755)
	l.symlink("/run", "var/run")
	l.symlink("/proc/self/mounts", "etc/mtab")
	l.copyPublic(publicFiles, func(content []byte) bool { return bytes.Contains(content, []byte("PRIVATE KEY-----")) })
}

// LocalDir is where software that is not the system's own is installed.
const LocalDir = "/usr/local"

// addLocal gives the sandbox's root its own copies of the usual directories in LocalDir. Laid
// over the host's, they let it add files there, and still read only what any user may.
func (l *Layer) addLocal() {
	l.mkdir(LocalDir[1:], 0o755)
	l.mkdir(LocalDir[1:]+"/bin", 0o755)
	if exists("/usr/bin/python3") && !exists("/usr/bin/python") && !exists(LocalDir+"/bin/python") {
		l.symlink("/usr/bin/python3", LocalDir[1:]+"/bin/python") // Debian leaves the name unused
	}
	for _, pattern := range []string{"sbin", "include", "src", "share", "lib", "lib/node_modules", "lib/python3*", "lib/python3*/*-packages"} {
		dirs, _ := filepath.Glob(LocalDir + "/" + pattern) // the patterns are sound
		for _, dir := range dirs {
			if info, err := os.Lstat(dir); err == nil && info.IsDir() && public(info.Mode()) && l.made[filepath.Dir(dir[1:])] {
				l.mkdir(dir[1:], 0o755)
			}
		}
	}
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

// AddPackageTools adds what dpkg and apt need in order to install over the host image.
func (l *Layer) AddPackageTools() {
	for _, dir := range []string{
		PackageDatabase[1:], "var/lib/apt/lists/partial", "var/cache/apt/archives/partial", "var/cache/debconf", "var/lib/ucf", "var/log/apt",
		"etc/apt/preferences.d",
	} {
		l.mkdir(dir, 0o755)
	}
	l.addAccounts(systemAccounts("/etc/passwd"), systemAccounts("/etc/group"), Shell([]string{"/"}))
	l.copyPublic(packageFiles, urlWithLogin().Match)
}

// systemAccounts returns the entries that the host's packages made and still expect, without passwords or members.
func systemAccounts(file string) string {
	const firstPerson = 1000
	var accounts strings.Builder
	content, _ := os.ReadFile(file)
	for line := range strings.Lines(string(content)) {
		fields := strings.Split(strings.TrimSpace(line), ":")
		if len(fields) < 4 {
			continue
		}
		if id, err := strconv.Atoi(fields[2]); err == nil && id > 0 && id < firstPerson {
			if fields[1] = "x"; len(fields) == 4 {
				fields[3] = ""
			}
			accounts.WriteString(strings.Join(fields, ":") + "\n")
		}
	}
	return accounts.String()
}

// copyPublic copies what every user of the host may read, but for files whose content is secret.
func (l *Layer) copyPublic(patterns []string, secret func(content []byte) bool) {
	for _, pattern := range patterns {
		matches, _ := filepath.Glob("/etc/" + pattern)
		for _, match := range matches {
			_ = filepath.WalkDir(match, func(path string, entry fs.DirEntry, _ error) error {
				info, err := os.Lstat(path)
				switch name := path[1:]; {
				case err != nil:
				case info.IsDir() && (!public(info.Mode()) || entry.Name() == "management"): // Java's holds passwords
					return fs.SkipDir
				case info.IsDir():
					l.mkdir(name, 0o755)
				case info.Mode().Type() == fs.ModeSymlink:
					if target, err := os.Readlink(path); err == nil {
						l.symlink(target, name)
					}
				case info.Mode().IsRegular() && public(info.Mode()):
					if content, err := os.ReadFile(path); err == nil && !secret(content) {
						l.writeMode(name, content, info.Mode().Perm()|0o200)
					}
				}
				return l.err
			})
		}
	}
}

func public(mode fs.FileMode) bool {
	return mode&0o004 != 0 && (!mode.IsDir() || mode&0o001 != 0)
}

// HidePrivate whites out all in a host directory that is closed to ordinary
// users, or is one of the paths in also. The sandbox's root could otherwise read it.
func (l *Layer) HidePrivate(dir string, also []string) {
	var (
		mu      sync.Mutex
		walkers sync.WaitGroup
		slots   = make(chan struct{}, 8)
		walk    func(name string)
	)
	walk = func(name string) {
		private, subdirs, err := sortEntries(filepath.Join(dir, name), also)
		mu.Lock()
		l.fail(err)
		for _, entry := range private {
			l.whiteout(filepath.Join(name, entry))
		}
		mu.Unlock()
		for _, entry := range subdirs {
			select {
			case slots <- struct{}{}:
				walkers.Go(func() { walk(filepath.Join(name, entry)); <-slots })
			default:
				walk(filepath.Join(name, entry))
			}
		}
	}
	walk(".")
	walkers.Wait()
}

func sortEntries(path string, also []string) (private, subdirs []string, err error) {
	dir, err := os.Open(path)
	if os.IsNotExist(err) {
		return nil, nil, nil
	} else if err != nil {
		return nil, nil, err
	}
	defer dir.Close()
	names, err := dir.Readdirnames(-1)
	fd := int(dir.Fd())
	for _, name := range names {
		var stat unix.Stat_t
		if unix.Fstatat(fd, name, &stat, unix.AT_SYMLINK_NOFOLLOW) != nil {
			continue
		}
		mode := fs.FileMode(stat.Mode).Perm()
		if stat.Mode&unix.S_IFMT == unix.S_IFDIR {
			mode |= fs.ModeDir
		}
		switch {
		case !public(mode), mode.IsDir() && slices.Contains(also, strings.TrimSuffix(path, "/")+"/"+name):
			private = append(private, name)
		case mode.IsDir():
			subdirs = append(subdirs, name)
		}
	}
	return private, subdirs, err
}
