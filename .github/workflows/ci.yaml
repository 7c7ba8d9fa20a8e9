name: ci
on:
  pull_request:
  push:
    branches: [main]
    tags: ["v*"]
permissions:
  contents: read
env:
  REGISTRY: ghcr.io

jobs:
  check:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
        with: {fetch-depth: 0} # The upgrade test builds the first release.
      - run: rustup toolchain install 1.95 --component clippy,rustfmt && rustup default 1.95
      - name: Run every check, as root for the node test
        run: sudo env "PATH=$PATH" "HOME=$HOME" PULL_BUILDER=1 bash .ci/run

  oldest-kubernetes:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install 1.95 && rustup default 1.95
      - run: sudo env "PATH=$PATH" "HOME=$HOME" KUBERNETES_VERSION=1.30.3 make test

  build:
    if: github.ref_type == 'tag'
    needs: [check, oldest-kubernetes]
    strategy:
      matrix:
        include:
          - {arch: amd64, runner: ubuntu-24.04}
          - {arch: arm64, runner: ubuntu-24.04-arm}
    runs-on: ${{ matrix.runner }}
    permissions: {contents: read, packages: write}
    steps:
      - uses: actions/checkout@v4
      - name: Build and push the image, and take the binary out of it
        env: {ARCH: "${{ matrix.arch }}", TOKEN: "${{ github.token }}"}
        run: |
          image=$REGISTRY/${GITHUB_REPOSITORY,,}:${GITHUB_REF_NAME#v}-$ARCH
          docker build --tag "$image" .
          docker login "$REGISTRY" --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
          docker push "$image"
          docker cp "$(docker create "$image"):/restamp" "restamp-linux-$ARCH"
      - uses: actions/upload-artifact@v4
        with: {name: "linux-${{ matrix.arch }}", path: restamp-linux-*}

  build-macos:
    if: github.ref_type == 'tag'
    needs: check
    runs-on: macos-15
    steps:
      - uses: actions/checkout@v4
      - run: rustup default 1.95 && cargo build --release --locked && cp target/release/restamp restamp-darwin-arm64
      - uses: actions/upload-artifact@v4
        with: {name: darwin-arm64, path: restamp-darwin-*}

  publish:
    needs: [build, build-macos]
    runs-on: ubuntu-24.04
    permissions: {contents: write, packages: write}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with: {path: dist, merge-multiple: true}
      - name: Publish the image, the chart and the binaries
        env: {GH_TOKEN: "${{ github.token }}"}
        run: |
          version=${GITHUB_REF_NAME#v} image=$REGISTRY/${GITHUB_REPOSITORY,,}
          docker login "$REGISTRY" --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          docker buildx imagetools create --tag "$image:$version" "$image:$version-amd64" "$image:$version-arm64"
          sed -i "s|^  repository: restamp$|  repository: $image|" charts/restamp/values.yaml
          helm package charts/restamp --version "$version" --app-version "$version" --destination dist
          helm push "dist/restamp-$version.tgz" "oci://$REGISTRY/${GITHUB_REPOSITORY_OWNER,,}/charts"
          (cd dist && sha256sum restamp-* >SHA256SUMS)
          gh release create "$GITHUB_REF_NAME" --generate-notes dist/*
