//! Checks the import rules of `docs/architecture.md` that the compiler cannot: those within one crate.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
};

use syn::{Item, UseTree, Visibility, visit::Visit};

const CRATES: [&str; 4] = [
    "src",
    "crates/core/src",
    "crates/fetch/src",
    "crates/format/src",
];
const CLIENTS: [&str; 6] = [
    "api",
    "kafka",
    "warehouse",
    "registry",
    "telemetry",
    "import",
];
const PROCESSES: [&str; 3] = ["loader", "controller", "cli"];

/// A module or an item, from the crate's root.
type ModulePath = Vec<String>;

/// What one crate's modules import from each other, outside their tests.
#[derive(Default)]
struct Imports {
    /// From a module to a path that it names.
    edges: BTreeSet<(ModulePath, ModulePath)>,
    /// From the name that a `use` makes to the path that it stands for.
    aliases: BTreeMap<ModulePath, ModulePath>,
    modules: BTreeSet<ModulePath>,
}

/// Collects one file's imports.
struct Collector<'a> {
    imports: &'a mut Imports,
    module: ModulePath,
    children: Vec<String>,
}

impl Collector<'_> {
    /// `None` for a path outside the crate.
    fn resolve(&self, path: &[String]) -> Option<ModulePath> {
        let supers = path.iter().take_while(|name| *name == "super").count();
        let (base, rest) = match path.first()?.as_str() {
            "crate" => (&[][..], &path[1..]),
            "self" => (&self.module[..], &path[1..]),
            "super" => (&self.module[..self.module.len() - supers], &path[supers..]),
            _ if self.children.contains(&path[0]) => (&self.module[..], path),
            _ => return None,
        };
        let names = base.iter().chain(rest).filter(|name| *name != "self");
        Some(names.cloned().collect())
    }

    fn add_use(&mut self, mut prefix: Vec<String>, tree: &UseTree) {
        let (name, alias) = match tree {
            UseTree::Path(path) => {
                prefix.push(path.ident.to_string());
                return self.add_use(prefix, &path.tree);
            }
            UseTree::Group(group) => {
                return group
                    .items
                    .iter()
                    .for_each(|tree| self.add_use(prefix.clone(), tree));
            }
            UseTree::Name(name) => (name.ident.to_string(), name.ident.to_string()),
            UseTree::Rename(rename) => (rename.ident.to_string(), rename.rename.to_string()),
            UseTree::Glob(_) => ("self".into(), "*".into()),
        };
        prefix.push(name);
        if let Some(target) = self.resolve(&prefix) {
            let alias = [&self.module[..], &[alias]].concat();
            self.imports.aliases.insert(alias, target.clone());
            self.imports.edges.insert((self.module.clone(), target));
        }
    }
}

impl Visit<'_> for Collector<'_> {
    fn visit_item(&mut self, item: &Item) {
        match item {
            Item::Use(import) => self.add_use(Vec::new(), &import.tree),
            Item::Mod(module) if module.ident == "tests" => {}
            other => syn::visit::visit_item(self, other),
        }
    }

    fn visit_visibility(&mut self, _: &Visibility) {}

    fn visit_path(&mut self, path: &syn::Path) {
        let names: Vec<_> = path.segments.iter().map(|s| s.ident.to_string()).collect();
        if let Some(target) = self.resolve(&names).filter(|_| names.len() > 1) {
            self.imports.edges.insert((self.module.clone(), target));
        }
        syn::visit::visit_path(self, path);
    }
}

impl Imports {
    fn of_crate(folder: &str) -> Self {
        let mut imports = Self::default();
        let root = Path::new(env!("CARGO_MANIFEST_DIR")).join(folder);
        imports.read(&root, &root.join("lib.rs"), &[]);
        imports
    }

    fn read(&mut self, folder: &Path, file: &Path, module: &[String]) {
        let text = std::fs::read_to_string(file).unwrap();
        for child in self.add(module, &text) {
            let (folder, flat) = (folder.join(&child), folder.join(format!("{child}.rs")));
            let file = if flat.exists() {
                flat
            } else {
                folder.join("mod.rs")
            };
            self.read(&folder, &file, &[module, &[child]].concat());
        }
    }

    /// Returns the module's children that have files of their own.
    fn add(&mut self, module: &[String], text: &str) -> Vec<String> {
        let file = syn::parse_file(text).unwrap();
        let child = |item: &Item| match item {
            Item::Mod(child) if child.content.is_none() && child.ident != "tests" => {
                Some(child.ident.to_string())
            }
            _ => None,
        };
        let children: Vec<_> = file.items.iter().filter_map(child).collect();
        self.modules.insert(module.to_vec());
        let mut collector = Collector {
            imports: self,
            module: module.to_vec(),
            children: children.clone(),
        };
        collector.visit_file(&file);
        children
    }

    /// Follows re-exports to where an item is defined.
    fn definition(&self, path: &[String]) -> ModulePath {
        let alias = (1..=path.len()).find_map(|end| {
            let name = &path[..end];
            let target = self
                .aliases
                .get(name)
                .filter(|_| !self.modules.contains(name))?;
            Some([target, &path[end..]].concat())
        });
        alias.map_or_else(|| path.to_vec(), |target| self.definition(&target))
    }

    /// Which modules import from a sibling, counting what their children import.
    fn between_siblings(&self) -> BTreeSet<(String, String)> {
        let between = |(from, to): &(ModulePath, ModulePath)| {
            let to = self.definition(to);
            let fork = from.iter().zip(&to).position(|(a, b)| a != b)?;
            let (from, to) = (&from[..=fork], &to[..=fork]);
            self.modules
                .contains(to)
                .then(|| (from.join("::"), to.join("::")))
        };
        self.edges.iter().filter_map(between).collect()
    }

    /// The imports that are part of a cycle, or lead from one cycle to another.
    fn cycles(&self) -> BTreeSet<(String, String)> {
        let mut edges = self.between_siblings();
        loop {
            let all = edges.clone();
            edges.retain(|(from, to)| {
                all.iter().any(|e| e.0 == *to) && all.iter().any(|e| e.1 == *from)
            });
            if edges == all {
                return edges;
            }
        }
    }
}

#[test]
fn no_two_modules_import_each_other() {
    let cycles = CRATES.map(|folder| Imports::of_crate(folder).cycles());
    assert!(cycles.iter().all(BTreeSet::is_empty), "{cycles:?}");
}

#[test]
fn a_cycle_is_found_through_a_re_export_and_a_path_in_code() {
    let mut imports = Imports::default();
    imports.add(&[], "mod a; mod b; mod c; pub use b::B;");
    imports.add(&["a".into()], "use crate::{B, c};");
    imports.add(&["c".into()], "");
    imports.add(&["b".into()], "mod tests { use crate::a; }");
    assert!(imports.cycles().is_empty());
    imports.add(&["b".into()], "fn f() { super::a::g() }");
    assert_eq!(imports.cycles().len(), 2);
}

#[test]
fn the_clients_do_not_import_the_processes_that_use_them() {
    let edges = Imports::of_crate("src").between_siblings();
    let imports = |from: &str, to: &str| edges.contains(&(from.into(), to.into()));
    for client in CLIENTS {
        for process in PROCESSES {
            assert!(!imports(client, process), "{client} imports {process}");
        }
    }
    assert!(!imports("loader", "controller") && !imports("controller", "loader"));
    assert!(imports("cli", "loader") && imports("loader", "kafka"));
}
