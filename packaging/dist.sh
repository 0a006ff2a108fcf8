#!/bin/sh
# dist.sh VERSION OS/ARCH... fills dist/. Run it through make dist, which builds bin/bucketshift and nfpm.
set -eu
umask 022
described=$1
shift

# Package managers want a version that begins with a digit, and in which a later commit sorts after its tag.
case $described in
v[0-9]*.* | [0-9]*.*) version=$(echo "${described#v}" | sed -E 's/-([0-9]+)-g/+\1.g/; s/(\+.*)-dirty$/\1.dirty/; s/-dirty$/+dirty/') ;;
*) version=0.0.0+$(echo "$described" | tr - .) ;;
esac

# An archive must not hand its files to whoever has the builder's user id.
case $(tar --version) in
*GNU*) owner='--owner=0 --group=0' ;;
*) owner='--uid 0 --gid 0' ;;
esac

top=$PWD
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
rm -rf dist
mkdir -p dist "$work/common/completions" "$work/common/man" "$work/common/licenses"

cp internal/ui/server/web/lib/LICENSE.* "$work/common/licenses"
cp LICENSE README.md packaging/bucketshift.toml packaging/alerts.yml "$work/common"
cp -R docs "$work/common"
bin/bucketshift man "$work/common/man"
for shell in bash zsh fish; do
	bin/bucketshift completion $shell >"$work/common/completions/bucketshift.$shell"
done

for platform; do
	os=${platform%/*} arch=${platform#*/}
	name=bucketshift_${version}_${os}_$arch
	echo "building $name"
	cp -R "$work/common" "$work/$name"
	CGO_ENABLED=0 GOOS=$os GOARCH=$arch "$GO" build -trimpath -ldflags "-s -w -X main.version=$described" -o "$work/$name/bucketshift" ./cmd/bucketshift
	[ "$os" != linux ] || cp packaging/*.service packaging/environment "$work/$name"
	# shellcheck disable=SC2086 # $owner is several arguments
	tar $owner -czf "dist/$name.tar.gz" -C "$work" "$name"
	[ "$os" = linux ] || continue
	(
		cd "$work/$name"
		cp -R "$top/packaging/scripts" .
		gzip -9n man/*.1
		for format in deb rpm; do
			VERSION=$version ARCH=$arch "$NFPM" package --config "$top/packaging/nfpm.yaml" --packager $format --target "$top/dist"
		done
	)
done

cd dist
if command -v sha256sum >/dev/null; then sha256sum bucketshift*; else shasum -a 256 bucketshift*; fi >SHA256SUMS
