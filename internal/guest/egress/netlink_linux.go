package egress

import (
	"encoding/binary"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"
)

// The few netlink messages that we send are built here: a library for them
// would cost every sandbox more than the rest of this package does.

func hostOrder(value uint32) []byte    { return binary.NativeEndian.AppendUint32(nil, value) }
func networkOrder(value uint32) []byte { return binary.BigEndian.AppendUint32(nil, value) }
func cString(text string) []byte       { return append([]byte(text), 0) }

func attribute(kind uint16, parts ...[]byte) []byte {
	value := slices.Concat(parts...)
	header := binary.NativeEndian.AppendUint16(nil, uint16(unix.SizeofNlAttr+len(value)))
	return slices.Concat(binary.NativeEndian.AppendUint16(header, kind), value, make([]byte, -len(value)&3))
}

func nested(kind uint16, attributes ...[]byte) []byte {
	return attribute(kind|unix.NLA_F_NESTED, attributes...)
}

func message(kind, flags uint16, parts ...[]byte) []byte {
	body := slices.Concat(parts...)
	header := binary.NativeEndian.AppendUint16(hostOrder(uint32(unix.SizeofNlMsghdr+len(body))), kind)
	header = binary.NativeEndian.AppendUint16(header, unix.NLM_F_REQUEST|flags)
	return slices.Concat(header, make([]byte, 8), body)
}

// request sends messages that ask for no acknowledgement. The kernel acts on them
// before the write returns, so whatever there is to read then is the first failure.
func request(socket int, messages ...[]byte) error {
	if _, err := unix.Write(socket, slices.Concat(messages...)); err != nil {
		return err
	}
	var reply [unix.SizeofNlMsghdr + 4]byte
	if _, _, err := unix.Recvfrom(socket, reply[:], unix.MSG_DONTWAIT); err != nil {
		if err == unix.EAGAIN {
			return nil
		}
		return err
	}
	return syscall.Errno(-int32(binary.NativeEndian.Uint32(reply[unix.SizeofNlMsghdr:])))
}
