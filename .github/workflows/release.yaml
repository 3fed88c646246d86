# On a tag such as v0.1.0: builds and tests on amd64 and arm64, and only then pushes the image and the chart to the
# repository's own packages. It drafts a release with the command, install.yaml and the JSON Schemas. NOT YET RUN.
name: release
on:
  push:
    tags: ["v[0-9]+.[0-9]+.[0-9]+*"]
permissions:
  contents: read

jobs:
  # Each architecture builds on a runner of its own: MIT Kerberos does not cross-compile without help.
  build:
    strategy:
      matrix:
        include:
          - {arch: amd64, runner: ubuntu-24.04}
          - {arch: arm64, runner: ubuntu-24.04-arm}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 90
    env:
      ARCH: ${{ matrix.arch }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - name: Build the image, and see that it starts
        run: |
          docker build --tag "routineload:$ARCH" --label "org.opencontainers.image.source=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" .
          test "$(docker run --rm "routineload:$ARCH" --version)" = "routineload ${GITHUB_REF_NAME#v}"
      - name: Save the image, and pack the command from it
        run: |
          mkdir "$RUNNER_TEMP/rootfs"
          docker export "$(docker create "routineload:$ARCH")" | tar --extract --directory "$RUNNER_TEMP/rootfs" usr
          hack/download.sh "$RUNNER_TEMP/rootfs" "$RUNNER_TEMP/built"
          docker save --output "$RUNNER_TEMP/built/image-$ARCH.tar" "routineload:$ARCH"
      - uses: actions/upload-artifact@v4
        with:
          name: built-${{ matrix.arch }}
          path: ${{ runner.temp }}/built
          if-no-files-found: error

  test:
    needs: build
    strategy:
      matrix:
        include:
          - {arch: amd64, runner: ubuntu-24.04, targets: lint advisories unit integration demo}
          - {arch: arm64, runner: ubuntu-24.04-arm, targets: unit integration}
    runs-on: ${{ matrix.runner }}
    # The tests install what they need from Debian, as root.
    container:
      image: rust:1.95-bookworm
      options: --init
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: mamba-org/setup-micromamba@v2
      - uses: actions/download-artifact@v4
        with:
          name: built-${{ matrix.arch }}
          path: /tmp/built
      - name: Test, with the binary that is to be released
        env:
          ROUTINELOAD_TEST_BINARY: /tmp/built/routineload
        run: |
          tar --extract --file /tmp/built/routineload-*.tar.gz --directory /tmp/built
          rustup component add clippy rustfmt
          make ${{ matrix.targets }}

  publish:
    needs: test
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    permissions:
      contents: write
      packages: write
    env:
      GH_TOKEN: ${{ github.token }}
      REGISTRY: ghcr.io
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: azure/setup-helm@v4
        with:
          version: v4.2.0
      - uses: actions/download-artifact@v4
        with:
          merge-multiple: true
          path: ${{ runner.temp }}/built
      - name: Name the release
        run: |
          cat >>"$GITHUB_ENV" <<ENV
          VERSION=${GITHUB_REF_NAME#v}
          IMAGE=$REGISTRY/${GITHUB_REPOSITORY,,}
          CHARTS=oci://$REGISTRY/${GITHUB_REPOSITORY_OWNER,,}/charts
          ENV
      - name: Package the chart, the manifests and the command
        run: |
          hack/dist.sh "$IMAGE:$VERSION" "$RUNNER_TEMP/dist"
          cd "$RUNNER_TEMP/dist"
          cp ../built/routineload-*.tar.gz .
          sha256sum -- * >../SHA256SUMS
          mv ../SHA256SUMS .
      - name: Push
        run: |
          docker login "$REGISTRY" --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          helm registry login "$REGISTRY" --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          for arch in amd64 arm64; do
            docker load --input "$RUNNER_TEMP/built/image-$arch.tar"
            docker tag "routineload:$arch" "$IMAGE:$VERSION-$arch"
            docker push "$IMAGE:$VERSION-$arch"
          done
          docker buildx imagetools create --tag "$IMAGE:$VERSION" "$IMAGE:$VERSION-amd64" "$IMAGE:$VERSION-arm64"
          helm push "$RUNNER_TEMP/dist/routineload-$VERSION.tgz" "$CHARTS"
      - name: Draft the release
        run: gh release create "$GITHUB_REF_NAME" --draft --verify-tag --generate-notes "$RUNNER_TEMP"/dist/*
