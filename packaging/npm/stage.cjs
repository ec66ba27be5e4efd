// `node stage.cjs BINARY FOLDER` lays out two npm packages in FOLDER: `main`, and `platform` for this machine.

const { execFileSync } = require("node:child_process");
const fs = require("node:fs");
const path = require("node:path");

const PLATFORMS = ["darwin-arm64", "darwin-x64", "linux-arm64", "linux-x64", "win32-x64"];
const ROOT = path.join(__dirname, "../..");

const [binary, folder] = process.argv.slice(2);
const version = execFileSync(binary, ["--version"], { encoding: "utf8" }).trim().split(" ")[1];
// npm attests a package only if it names the repository that built it.
const { GITHUB_SERVER_URL: server, GITHUB_REPOSITORY: name } = process.env;
const repository = server && name ? { type: "git", url: `git+${server}/${name}.git` } : undefined;

/**
 * @param {string} part
 * @param {object} manifest
 * @param {string} program
 * @param {string} programName
 */
function stage(part, manifest, program, programName) {
  const home = path.join(folder, part);
  fs.mkdirSync(path.join(home, "bin"), { recursive: true });
  fs.copyFileSync(program, path.join(home, "bin", programName));
  fs.chmodSync(path.join(home, "bin", programName), 0o755);
  fs.copyFileSync(path.join(ROOT, "LICENSE"), path.join(home, "LICENSE"));
  const text = JSON.stringify({ ...manifest, version, license: "MIT", repository }, null, 2);
  fs.writeFileSync(path.join(home, "package.json"), `${text}\n`);
}

const ours = `${process.platform}-${process.arch}`;
if (!PLATFORMS.includes(ours)) {
  throw new Error(`there is no npm package for ${ours}; there are ${PLATFORMS.join(", ")}`);
}
const platform = {
  name: `@tapstone/${ours}`,
  description: `The tapstone program for ${ours}`,
  os: [process.platform],
  cpu: [process.arch],
  libc: process.platform === "linux" ? ["glibc"] : undefined,
  preferUnplugged: true,
};
stage("platform", platform, binary, process.platform === "win32" ? "tapstone.exe" : "tapstone");

const main = {
  name: "tapstone",
  description: "A flight recorder for Ollama and other HTTP traffic",
  bin: { tapstone: "bin/tapstone.cjs" },
  types: "./types.d.ts",
  exports: {
    ".": { types: "./types.d.ts", default: "./recordings.mjs" },
    "./jest-environment": "./jest-environment.mjs",
    "./package.json": "./package.json",
  },
  engines: { node: ">=18" },
  optionalDependencies: Object.fromEntries(PLATFORMS.map((each) => [`@tapstone/${each}`, version])),
};
stage("main", main, path.join(__dirname, "tapstone.cjs"), "tapstone.cjs");
fs.copyFileSync(path.join(ROOT, "README.md"), path.join(folder, "main/README.md"));
for (const name of ["recordings.mjs", "jest-environment.mjs", "types.d.ts"]) {
  fs.copyFileSync(path.join(ROOT, "javascript", name), path.join(folder, "main", name));
}
