//! Joins `web/` and its npm libraries into the one document that the board serves.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::Result;

const MANIFESTS: [&str; 2] = ["package.json", "package-lock.json"];
const STYLES: [&str; 5] = ["base", "board", "card", "chat", "diff"];
/// Each package, and the file of it that defines a global.
const LIBRARIES: [(&str, &str); 4] = [
    ("@xterm/xterm", "lib/xterm.js"),
    ("@xterm/addon-fit", "lib/addon-fit.js"),
    ("socket.io-client", "dist/socket.io.min.js"),
    ("marked", "lib/marked.umd.js"),
];

pub fn write(out: &Path) -> Result<()> {
    for watched in MANIFESTS.iter().chain(&["src"]) {
        println!("cargo::rerun-if-changed=web/{watched}");
    }
    let (mut style, libraries) = libraries(&out.join("npm")).unwrap_or_else(|error| {
        println!("cargo::rerun-if-env-changed=PATH");
        println!("cargo::warning=the web page will lack terminals and Markdown: {error}");
        Default::default()
    });
    for name in STYLES {
        style += &read(format!("web/src/styles/{name}.css"))?;
    }
    let mut own = String::from("'use strict';\n{\nconst modules = {};\n");
    link(&fs::canonicalize("web/src")?, Path::new("main.js"), &mut Vec::new(), &mut own)?;
    let scripts = script(&libraries)? + &script(&(own + "}\n"))?;
    let page = read("web/src/index.html")?
        .replacen("<!-- style -->", &format!("<style>{style}</style>"), 1)
        .replacen("<!-- scripts -->", &scripts, 1);
    Ok(fs::write(out.join("page.html"), page)?)
}

/// A browser drops carriage returns before it hashes a script, so they are dropped here too.
fn read(path: impl AsRef<Path>) -> Result<String> {
    let path = path.as_ref();
    let text = fs::read_to_string(path).map_err(|error| format!("{}: {error}", path.display()))?;
    Ok(text.replace("\r\n", "\n"))
}

fn script(code: &str) -> Result<String> {
    let lower = code.to_ascii_lowercase();
    if lower.contains("<script") || lower.contains("</script") {
        return Err("an inline script can't hold a script tag".into());
    }
    Ok(format!("<script>{code}</script>\n"))
}

/// The libraries' style, and their code with their licences.
fn libraries(folder: &Path) -> Result<(String, String)> {
    install(folder)?;
    let (packages, mut code) = (folder.join("node_modules"), String::new());
    for (name, file) in LIBRARIES {
        let licence = read(packages.join(name).join("LICENSE"))?.replace("*/", "* /");
        let source = read(packages.join(name).join(file))?;
        let source = source.rsplit_once("//# sourceMappingURL=").map_or(&*source, |(code, _)| code);
        code += &format!("/*! {name}\n{licence}*/\n{source};\n");
    }
    Ok((read(packages.join("@xterm/xterm/css/xterm.css"))?, code))
}

fn install(folder: &Path) -> Result<()> {
    let (lock, installed) = (read("web/package-lock.json")?, folder.join("installed.lock"));
    if read(&installed).is_ok_and(|was| was == lock) {
        return Ok(());
    }
    fs::create_dir_all(folder)?;
    for name in MANIFESTS {
        fs::write(folder.join(name), read(format!("web/{name}"))?)?;
    }
    let npm = Command::new("npm")
        .args(["ci", "--omit=dev", "--ignore-scripts", "--no-audit", "--no-fund"])
        .args(["--prefer-offline", "--fetch-retries=0", "--fetch-timeout=30000"])
        .current_dir(folder)
        .output()
        .map_err(|error| format!("npm can't be run ({error}); install it and build again"))?;
    if !npm.status.success() {
        let said = String::from_utf8_lossy(&npm.stderr);
        let first = said.lines().next().unwrap_or_default();
        return Err(format!("`npm ci` failed ({first}); mend that and build from clean").into());
    }
    Ok(fs::write(installed, lock)?)
}

/// Appends a module after those it imports, each in a scope of its own. It knows two forms, which
/// are all that `web/src` uses: `import { a } from "./b.js";`, and `export` before a declaration.
fn link(root: &Path, module: &Path, seen: &mut Vec<PathBuf>, out: &mut String) -> Result<()> {
    if seen.iter().any(|other| other == module) {
        return Ok(());
    }
    seen.push(module.to_owned());
    let (path, mut body, mut exports) = (root.join(module), String::new(), Vec::new());
    let source = read(&path)?;
    for line in source.lines() {
        let line = line.strip_prefix("import {").map_or(line.into(), |l| format!("const {{{l}"));
        if let Some((names, from)) =
            line.strip_suffix("\";").and_then(|l| l.split_once("} from \""))
        {
            let other = fs::canonicalize(path.with_file_name(from))?;
            let other = other.strip_prefix(root)?;
            link(root, other, seen, out)?;
            body += &format!("{names}}} = modules[{other:?}];\n");
        } else if let Some(declaration) = line.strip_prefix("export ") {
            let mut words = declaration.trim_start_matches("async ").split([' ', '(']);
            exports.push(words.nth(1).ok_or("an export needs a name")?.to_owned());
            body += &format!("{declaration}\n");
        } else {
            body += &format!("{line}\n");
        }
    }
    let exports = exports.join(", ");
    *out += &format!("modules[{module:?}] = (() => {{\n{body}return {{ {exports} }};\n}})();\n");
    Ok(())
}
