package redact

import (
	"encoding/base64"
	"fmt"
	"strconv"
	"strings"
)

// minTail is the length from which the end of a secret's base64 tells as much as the whole.
const minTail = 12

// forms returns the ways in which a secret may appear in output.
func forms(secret string) []string {
	quoted := strconv.Quote(secret)
	quoted = quoted[1 : len(quoted)-1]
	found := []string{
		secret,
		strings.ReplaceAll(secret, `'`, `'\''`),         // set -x
		strings.ReplaceAll(secret, `'`, `'"'"'`),        // set -x in busybox
		dollarQuoted(secret),                            // set -x, given control characters
		backslashed(secret, "\\\"$`"),                   // export -p
		backslashed(secret, "\\\"$`' !&()*,;<>?[]^{|}"), // printf %q
		quoted, strings.ReplaceAll(quoted, "/", `\/`), // JSON
	}
	// Encoders disagree about what needs no escape, about hex digits and about spaces.
	for _, safe := range []string{"", "/", "!'()*", "$&+=:@"} {
		for _, format := range []string{"%%%02X", "%%%02x"} {
			encoded := percentEncoded(secret, safe, format)
			found = append(found, encoded, strings.ReplaceAll(encoded, "%20", "+"))
		}
	}
	for _, encoding := range []*base64.Encoding{base64.StdEncoding, base64.URLEncoding} {
		for offset := range 3 {
			// The characters at either end also depend on the secret's neighbours.
			encoded := encoding.EncodeToString(append(make([]byte, offset), secret...))
			first, end := (offset*8+5)/6, (offset+len(secret))*8/6
			found = append(found, encoded[first:end], encoded[first:])
			// Programs wrap standard base64, and a needle is not found with a line break in its start.
			if tail := first + MinLength; encoding == base64.StdEncoding && end-tail >= minTail {
				found = append(found, encoded[tail:end])
			}
		}
	}
	return found
}

// rewrite replaces each byte for which escape returns something.
func rewrite(text string, escape func(c byte) string) string {
	var out strings.Builder
	for _, c := range []byte(text) {
		if escaped := escape(c); escaped != "" {
			out.WriteString(escaped)
		} else {
			out.WriteByte(c)
		}
	}
	return out.String()
}

func percentEncoded(text, safe, format string) string {
	safe += "-._~"
	return rewrite(text, func(c byte) string {
		if 'a' <= c|0x20 && c|0x20 <= 'z' || '0' <= c && c <= '9' || strings.IndexByte(safe, c) >= 0 {
			return ""
		}
		return fmt.Sprintf(format, c)
	})
}

func backslashed(text, special string) string {
	return rewrite(text, func(c byte) string {
		if strings.IndexByte(special, c) < 0 {
			return ""
		}
		return `\` + string(c)
	})
}

// dollarQuoted gives what bash puts between $' and '.
func dollarQuoted(text string) string {
	return rewrite(text, func(c byte) string {
		if i := strings.IndexByte("\a\b\x1b\f\n\r\t\v\\'", c); i >= 0 {
			return `\` + `abEfnrtv\'`[i:i+1]
		}
		if c < ' ' || c > '~' {
			return fmt.Sprintf(`\%03o`, c)
		}
		return ""
	})
}
