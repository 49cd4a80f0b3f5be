#!/bin/sh
# Runs before the .deb or .rpm is removed or upgraded. Nomad must still be able
# to start afterwards. Nothing is restarted: that could drain the node.
set -eu

# dpkg passes "remove"; rpm passes how many versions will be left.
case ${1:-} in
remove | 0) ;;
*) exit 0 ;;
esac

root=${DPKG_ROOT:-}

# Matches the packaged binary, by path or by name, but not /usr/local/bin/holdover.
starts_holdover() {
	[ -f "$1" ] && grep -v '^[[:space:]]*[#;]' "$1" | sed -e ':a' -e '/\\$/{N;s/\\\n/ /;ba' -e '}' |
		grep -Eq "^[[:space:]]*ExecStart(Pre|Post)?[[:space:]]*=(.*[[:space:]\"'])?[-@:+!]*((/usr)?/bin/)?holdover([[:space:]\"']|\$)"
}

# A unit that someone edited is not ours to rewrite.
for dir in etc run usr/local/lib usr/lib lib; do
	for file in "$root/$dir"/systemd/system/*.service "$root/$dir"/systemd/system/*.service.d/*.conf; do
		case $file in "$root"/etc/*.service.d/holdover.conf) continue ;; esac
		if starts_holdover "$file"; then
			echo "holdover: not removed, because $file starts it." >&2
			echo "Change that line back to \"nomad agent\", run \"systemctl daemon-reload\", and remove again." >&2
			exit 1
		fi
	done
done

for file in "$root"/etc/systemd/system/*.service.d/holdover.conf; do
	if starts_holdover "$file"; then
		mv -f "$file" "$file.removed" # kept, since it may have been edited
		echo "holdover: renamed $file to holdover.conf.removed; stock Nomad runs from the unit's next restart."
	fi
done

# Even if we changed nothing: systemd may still hold a drop-in that was just deleted.
if [ -z "$root" ] && [ -d /run/systemd/system ]; then
	systemctl daemon-reload || echo "holdover: run \"systemctl daemon-reload\" before Nomad next starts." >&2
fi
