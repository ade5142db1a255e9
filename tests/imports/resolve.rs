//! Follows each path, through any re-exports, to the file that defines its item.

use std::collections::BTreeMap;

use crate::source::{ItemPath, Source};

/// For each file, the other files that it uses, each with the name of one item that it uses there.
pub type Imports = BTreeMap<String, BTreeMap<String, String>>;

/// The files of a crate by their modules' paths. The root's path is empty.
struct Modules<'a>(BTreeMap<ItemPath<'a>, (String, Source<'a>)>);

/// What a path leads to.
enum Target<'a> {
    Module(ItemPath<'a>),
    Item(ItemPath<'a>, &'a str),
}

/// `files` holds each file's path below `src`, and its text.
pub fn imports(files: &[(String, String)]) -> Imports {
    let mut modules = Modules(BTreeMap::new());
    for (file, text) in files {
        let path = file.trim_end_matches(".rs").split('/');
        let path = Vec::from_iter(path.filter(|segment| !["lib", "mod"].contains(segment)));
        let mut source = Source::parse(text);
        for (name, inline) in source.inline_modules.drain(..) {
            modules.0.insert([&path[..], &[name]].concat(), (file.clone(), inline));
        }
        modules.0.insert(path, (file.clone(), source));
    }
    let mut imports = Imports::new();
    for (module, (file, source)) in &modules.0 {
        let imported = imports.entry(file.clone()).or_default();
        if let [parent @ .., name] = &module[..]
            && modules.0[parent].1.test_modules.contains(name)
        {
            continue;
        }
        for path in &source.mentions {
            let Some(Target::Item(home, name)) = modules.resolve(module, path) else { continue };
            let (other, its_source) = &modules.0[&home];
            // A prelude defines nothing, and the names that come from it count where they are used.
            let is_prelude = name == "*" && its_source.mentions.is_empty();
            if other != file && !is_prelude {
                imported.entry(other.clone()).or_insert(name.to_owned());
            }
        }
    }
    imports
}

impl<'a> Modules<'a> {
    /// Resolves a path that is written in `module`. One into another crate gives `None`, or an item
    /// of `module` itself.
    fn resolve(&self, module: &[&'a str], path: &[&'a str]) -> Option<Target<'a>> {
        let mut module = module.to_vec();
        for (at, &segment) in path.iter().enumerate() {
            match segment {
                "crate" => module.clear(),
                "super" => _ = module.pop(),
                "self" => {}
                _ => match self.look_up(&module, segment, at + 1 == path.len())? {
                    Target::Module(inner) => module = inner,
                    item => return Some(item),
                },
            }
        }
        Some(Target::Module(module))
    }

    /// A module may share its name with a function or a macro, which only a last segment can mean.
    fn look_up(&self, module: &[&'a str], name: &'a str, is_last: bool) -> Option<Target<'a>> {
        let child = [module, &[name]].concat();
        let is_child = self.0.contains_key(&child);
        if is_child && !is_last {
            return Some(Target::Module(child));
        }
        let Some(aliases) = self.0[module].1.aliases.get(name) else {
            if is_child {
                return Some(Target::Module(child));
            }
            return self.through_globs(module, name).or(Some(Target::Item(module.to_vec(), name)));
        };
        let mut targets = Vec::new();
        for path in aliases {
            // A path that starts with its own alias names a macro of this file, or another crate.
            if path[0] == name && !is_child {
                return Some(Target::Item(module.to_vec(), name));
            }
            targets.extend(self.resolve(module, path));
        }
        targets.sort_by_key(|target| matches!(target, Target::Item(..)) == is_last);
        match targets.pop()? {
            // The alias is of something from another crate.
            Target::Item(home, _) if home == module => None,
            target => Some(target),
        }
    }

    /// Finds a name among those that the modules in `use ...::*` have imported.
    fn through_globs(&self, module: &[&'a str], name: &'a str) -> Option<Target<'a>> {
        let globs = self.0[module].1.aliases.get("*")?;
        for glob in globs.iter().filter(|glob| ["crate", "super"].contains(&glob[0])) {
            if let Some(Target::Module(other)) = self.resolve(module, &glob[..glob.len() - 1])
                && self.0[&other].1.aliases.contains_key(name)
            {
                return self.look_up(&other, name, true);
            }
        }
        None
    }
}
