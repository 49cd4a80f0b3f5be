#!/bin/sh
# Builds Holdover's archives and packages, with their checksums.
#
#   PACKAGE_ARCHS    default "amd64 arm64"
#   PACKAGE_FORMATS  default "zip deb rpm"
#   PACKAGE_DIR      default dist/ in the repository
#   PACKAGE_VERSION  default: from git
set -eu
umask 022

nfpm_version=v2.48.0

root=$(CDPATH='' cd -- "$(dirname -- "$0")/.." && pwd)
archs=${PACKAGE_ARCHS:-amd64 arm64}
formats=${PACKAGE_FORMATS:-zip deb rpm}
out=${PACKAGE_DIR:-$root/dist}
nfpm=$root/.tools/nfpm-$nfpm_version/nfpm

fail() {
	echo "$0: $*" >&2
	exit 1
}

# Commits since the last tag go after a "+". After a "-" they would make a
# prerelease, which package managers sort before the tag.
git_version() {
	commit=$(git rev-parse --short HEAD 2>/dev/null) || {
		echo 0.0.0+unknown
		return
	}
	tag=$(git describe --tags --abbrev=0 --match 'v[0-9]*' 2>/dev/null) || tag=
	count=$(git rev-list --count "${tag:+$tag..}HEAD")
	dirty=
	[ -z "$(git --no-optional-locks status --porcelain)" ] || dirty=.dirty
	if [ "$count$dirty" = 0 ]; then
		echo "$tag"
	else
		echo "${tag:-0.0.0}+$count.g$commit$dirty"
	fi
}

for arch in $archs; do
	case $arch in
	amd64 | arm64) ;;
	*) fail "unknown architecture \"$arch\"; PACKAGE_ARCHS takes amd64 and arm64" ;;
	esac
done
for format in $formats; do
	case $format in
	zip) command -v zip >/dev/null || fail "zip is not on PATH; install it, or set PACKAGE_FORMATS=\"deb rpm\"" ;;
	deb | rpm) ;;
	*) fail "unknown format \"$format\"; PACKAGE_FORMATS takes zip, deb and rpm" ;;
	esac
done

mkdir -p -- "$out"
out=$(CDPATH='' cd -- "$out" && pwd)
cd "$root"

version=${PACKAGE_VERSION:-$(git_version)}
version=${version#v}
printf '%s\n' "$version" | grep -Eqx '[0-9]+\.[0-9]+\.[0-9]+([-+][0-9A-Za-z.+-]+)?' ||
	fail "\"$version\" is not a semantic version; set PACKAGE_VERSION to one, such as 1.2.3"

if [ "$formats" != zip ] && [ ! -x "$nfpm" ]; then
	echo "Building nfpm $nfpm_version (first run only)"
	GOOS='' GOARCH='' GOBIN=${nfpm%/*} go install "github.com/goreleaser/nfpm/v2/cmd/nfpm@$nfpm_version"
fi

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
trap 'exit 1' HUP INT TERM

# The zip holds this directory as it is; nfpm.yml says where each file installs.
mkdir -p "$work/files/share" "$work/files/completion" "$work/built"
install -m 644 LICENSE "$work/files"
install -m 644 packaging/completion/* "$work/files/completion"
install -m 644 packaging/holdover.conf packaging/alerts.yml packaging/dashboard.json "$work/files/share"
install -m 755 packaging/preremove.sh "$work"

stamp=$(go list -m)/internal/version.stamped
for arch in $archs; do
	echo "Building holdover $version for $arch"
	CGO_ENABLED=0 GOOS=linux GOARCH=$arch \
		go build -trimpath -ldflags "-s -w -X $stamp=$version" -o "$work/files/holdover" .
	for format in $formats; do
		target=$work/built/holdover_${version}_linux_$arch.$format
		(
			cd "$work/files"
			if [ "$format" = zip ]; then
				zip -qrX "$target" .
			else
				ARCH=$arch VERSION=$version "$nfpm" package \
					--config "$root/packaging/nfpm.yml" --packager "$format" --target "$target" >/dev/null
			fi
		)
	done
done

cd "$work/built"
sha256sum holdover_* >../sums
mv ../sums "holdover_${version}_SHA256SUMS"
for file in *; do
	mv -f "$file" "$out/"
	echo "$out/$file"
done
