# Builds the archives and the wheels of a tag, and puts them into a draft release.
# This workflow passes actionlint, and has never run.
name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  build:
    strategy:
      matrix:
        include:
          # The oldest runners give programs that run on the most systems.
          - { runner: ubuntu-22.04, features: "cuda,wgpu" }
          - { runner: ubuntu-22.04-arm, features: "wgpu" }
          - { runner: macos-14, features: "metal" }
          - { runner: windows-2022, features: "cuda,wgpu" }
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: rustup update stable
      - run: cargo xtask dist --features ${{ matrix.features }}
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.runner }}
          path: target/dist/*

  publish:
    needs: build
    runs-on: ubuntu-latest
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          path: dist
          merge-multiple: true
      - run: gh release create "$GITHUB_REF_NAME" dist/* --draft --repo "$GITHUB_REPOSITORY" --notes "See CHANGELOG.md."
        env:
          GH_TOKEN: ${{ github.token }}
