#!/bin/sh
# For `go test -exec`: runs an arm64 test binary under QEMU.
#
# Some tests start themselves again, and without a binfmt handler the kernel
# cannot run that. So the binary's own name, os.Args[0], is a script that can.
set -eu
self=$1.sh
shift
cat >"$self" <<-'EOF'
	#!/bin/sh
	# With GLib's own allocator, QEMU 7.2 can deadlock in the child of a fork.
	G_SLICE=always-malloc exec qemu-aarch64-static -0 "$0" "${0%.sh}" "$@"
EOF
chmod +x "$self"
unset GOARCH # what a test builds must run on this machine
exec "$self" "$@"
