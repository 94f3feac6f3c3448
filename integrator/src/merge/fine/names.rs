//! The names that an item of a list defines.

use tree_sitter::Node;

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct DefinedName {
    pub text: String,
    /// An assignment, which a later one may repeat.
    pub variable: bool,
}

/// What `node` defines as an item of a list of the kind `list`.
pub fn defined(node: Node, list: &str, source: &str) -> Vec<DefinedName> {
    let mut finder = NameFinder { source, found: Vec::new() };
    let binds = matches!(
        list,
        "parameters" | "use_list" | "import_from_statement" | "object_pattern" | "enum_body"
    ) || matches!(list, "formal_parameters" | "struct_pattern");
    match binds {
        true => finder.pattern(node, false),
        false => finder.item(node),
    }
    finder.found.retain(|name| name.text != "_");
    finder.found
}

struct NameFinder<'a> {
    source: &'a str,
    found: Vec<DefinedName>,
}

fn children(node: Node) -> Vec<Node> {
    node.named_children(&mut node.walk()).collect()
}

impl<'a> NameFinder<'a> {
    fn text(&self, node: Node) -> &'a str {
        &self.source[node.byte_range()]
    }

    fn add(&mut self, text: &str, variable: bool) {
        self.found.push(DefinedName { text: text.trim_matches(['"', '\'']).into(), variable });
    }

    fn item(&mut self, node: Node) {
        let field = |name| node.child_by_field_name(name);
        if node.kind() == "export_statement"
            && node.child(1).is_some_and(|it| it.kind() == "default")
        {
            self.add("default", false);
        }
        let named = match node.kind() {
            "decorated_definition"
            | "export_statement"
            | "expression_statement"
            | "lexical_declaration"
            | "variable_declaration"
            | "import_declaration"
            | "import_spec_list"
            | "const_declaration"
            | "var_declaration"
            | "var_spec_list"
            | "type_declaration" => {
                let declares = |it: &Node| !matches!(it.kind(), "decorator" | "export_clause");
                return children(node).into_iter().filter(declares).for_each(|it| self.item(it));
            }
            "import_statement" | "import_from_statement" | "use_declaration" => {
                let source = field("module_name").or(field("source"));
                let bound = children(node).into_iter().filter(|it| Some(*it) != source);
                return bound.for_each(|it| self.pattern(it, false));
            }
            "assignment" | "short_var_declaration" | "let_declaration" | "variable_declarator" => {
                return self.assignment(node);
            }
            "method_declaration" => {
                let receiver = field("receiver").and_then(|it| it.named_child(0));
                let owner = receiver.and_then(|it| it.child_by_field_name("type"));
                let [owner, name] = [owner, field("name")].map(|it| it.map(|it| self.text(it)));
                let owner = owner.unwrap_or_default().trim_start_matches('*');
                return self.add(&format!("{owner}.{}", name.unwrap_or_default()), false);
            }
            "impl_item" => {
                if let (Some(of), Some(owner)) = (field("trait"), field("type")) {
                    self.add(&format!("{} for {}", self.text(of), self.text(owner)), false);
                }
                return;
            }
            "import_spec" => field("path"),
            "export_specifier" | "import_specifier" => field("alias").or(field("name")),
            "match_arm" => field("pattern"),
            "switch_case" | "expression_case" => field("value"),
            "field_initializer" => field("field"),
            "field_definition" => field("property"),
            "pair" | "table" | "keyed_element" | "jsx_attribute" => node.named_child(0),
            "shorthand_property_identifier" | "shorthand_field_initializer" => Some(node),
            "switch_default" | "default_case" => return self.add("default", false),
            // These have a name, but use it.
            "struct_expression"
            | "scoped_identifier"
            | "jsx_self_closing_element"
            | "jsx_opening_element"
            | "jsx_closing_element" => None,
            _ => {
                let names: Vec<_> = node.children_by_field_name("name", &mut node.walk()).collect();
                let names = names.into_iter().filter(Node::is_named);
                return names.for_each(|it| self.add(self.text(it), false));
            }
        };
        named.into_iter().for_each(|it| self.add(self.text(it), false));
    }

    fn assignment(&mut self, node: Node) {
        let field = |names: &[&str]| names.iter().find_map(|it| node.child_by_field_name(it));
        let Some(target) = field(&["left", "pattern", "name"]) else { return };
        let start = self.found.len();
        match target.kind() {
            "attribute" | "subscript" => self.add(self.text(target), true),
            _ => self.pattern(target, true),
        }
        // `x = f(x)` builds on the earlier value, so two of them are no rivals.
        let value = field(&["right", "value"]).map_or("", |it| self.text(it));
        let is_word = |it: char| it.is_alphanumeric() || it == '_';
        let mentions = |name: &str| {
            value.match_indices(name).any(|(at, _)| {
                !value[..at].ends_with(|it| is_word(it) || it == '.')
                    && !value[at + name.len()..].starts_with(is_word)
            })
        };
        let own = self.found.split_off(start);
        let redeclares = node.kind() == "variable_declarator";
        self.found.extend(own.into_iter().filter(|it| redeclares || !mentions(&it.text)));
    }

    /// The names that a parameter, an import or the left of an assignment binds.
    fn pattern(&mut self, node: Node, variable: bool) {
        let inner = match node.kind() {
            "identifier"
            | "dotted_name"
            | "property_identifier"
            | "shorthand_field_identifier"
            | "shorthand_property_identifier_pattern" => {
                return self.add(self.text(node), variable);
            }
            "typed_parameter" => node.named_child(0),
            "pair_pattern" => node.child_by_field_name("value"),
            "use_wildcard" | "visibility_modifier" | "attribute_item" => return,
            _ => ["alias", "list", "pattern", "name", "left"]
                .iter()
                .find_map(|it| node.child_by_field_name(it)),
        };
        let path = node.child_by_field_name("type");
        let all = || children(node).into_iter().filter(|it| Some(*it) != path).collect();
        inner.map_or_else(all, |it| vec![it]).into_iter().for_each(|it| self.pattern(it, variable));
    }
}
