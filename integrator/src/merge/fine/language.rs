//! What the fine merge knows of each grammar: which nodes are lists, and what must come last.

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Language {
    Rust,
    Python,
    JavaScript,
    TypeScript,
    Tsx,
    Go,
    Json,
    Toml,
}

/// What stands between the items of a list.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Separator {
    Comma,
    Space,
    Line,
    BlankLine,
}

impl Language {
    pub fn of(extension: &[u8]) -> Option<Self> {
        Some(match extension {
            b"rs" => Self::Rust,
            b"py" | b"pyi" => Self::Python,
            b"js" | b"jsx" | b"mjs" | b"cjs" => Self::JavaScript,
            b"ts" | b"mts" | b"cts" => Self::TypeScript,
            b"tsx" => Self::Tsx,
            b"go" => Self::Go,
            b"json" | b"jsonc" => Self::Json,
            b"toml" => Self::Toml,
            _ => return None,
        })
    }

    pub fn grammar(self) -> tree_sitter::Language {
        tree_sitter::Language::new(match self {
            Self::Rust => tree_sitter_rust::LANGUAGE,
            Self::Python => tree_sitter_python::LANGUAGE,
            Self::JavaScript => tree_sitter_javascript::LANGUAGE,
            Self::TypeScript => tree_sitter_typescript::LANGUAGE_TYPESCRIPT,
            Self::Tsx => tree_sitter_typescript::LANGUAGE_TSX,
            Self::Go => tree_sitter_go::LANGUAGE,
            Self::Json => tree_sitter_json::LANGUAGE,
            Self::Toml => tree_sitter_toml_ng::LANGUAGE,
        })
    }

    /// `Some` if both sides may add to a node of this kind at one place.
    pub fn list(self, kind: &str) -> Option<Separator> {
        let (commas, lines) = match self {
            Self::Rust => (
                "parameters arguments array_expression use_list field_declaration_list \
                 field_initializer_list enum_variant_list type_parameters where_clause \
                 struct_pattern token_tree",
                "source_file declaration_list block match_block",
            ),
            Self::Python => (
                "parameters argument_list list set tuple dictionary import_from_statement",
                "module block",
            ),
            Self::JavaScript | Self::TypeScript | Self::Tsx => (
                "formal_parameters arguments array object object_pattern named_imports \
                 export_clause enum_body",
                "program statement_block class_body switch_body switch_case switch_default \
                 interface_body object_type jsx_element",
            ),
            Self::Go => (
                "parameter_list argument_list literal_value",
                "source_file block import_spec_list field_declaration_list interface_type \
                 const_declaration var_spec_list type_declaration expression_switch_statement \
                 type_switch_statement expression_case type_case default_case",
            ),
            Self::Json => ("object array", ""),
            Self::Toml => ("array inline_table", "document table table_array_element"),
        };
        let among = |kinds: &str| kinds.split(' ').any(|it| it == kind);
        match kind {
            "jsx_opening_element" | "jsx_self_closing_element" => Some(Separator::Space),
            _ if among(commas) => Some(Separator::Comma),
            _ => among(lines).then_some(Separator::Line),
        }
    }

    /// Where an item of this kind must stand in a list of that kind: no item may follow one of a
    /// higher rank. The grammars accept any order, and the languages do not.
    pub fn rank(self, list: &str, item: &str) -> Option<u8> {
        Some(match (self, list, item) {
            (Self::Python, "argument_list", "keyword_argument" | "dictionary_splat") => 1,
            (Self::Python, "argument_list", "list_splat") => return None,
            (Self::Python, "parameters", "default_parameter" | "typed_default_parameter") => 1,
            (Self::Python, "parameters", "positional_separator") => return None,
            (_, "formal_parameters", "optional_parameter") => 1,
            _ => 0,
        })
    }
}

pub fn is_comment(kind: &str) -> bool {
    matches!(kind, "comment" | "line_comment" | "block_comment")
}

/// Whether the grammar puts this beside the item that it belongs to.
pub fn is_annotation(kind: &str) -> bool {
    is_comment(kind) || matches!(kind, "attribute_item" | "decorator")
}

/// Whether white space inside it is content.
pub fn is_string(kind: &str) -> bool {
    matches!(kind, "string" | "template_string" | "regex" | "quoted_key" | "char_literal")
        || kind.ends_with("string_literal")
}

/// Whether nothing runs or matches after an item that starts with these tokens.
pub fn ends_its_list(language: Language, first: &str, second: &str) -> bool {
    match first {
        _ if matches!(language, Language::Json | Language::Toml) || second == ":" => false,
        "return" | "break" | "continue" => true,
        "raise" => language == Language::Python,
        "throw" => !matches!(language, Language::Python | Language::Rust | Language::Go),
        "_" => second == "=>",
        _ => false,
    }
}

/// Whether an item of this kind, with this first token, counts only before all other code.
pub fn must_lead(kind: &str, first: &str) -> bool {
    matches!(kind, "future_import_statement" | "inner_attribute_item")
        || first.starts_with("#!")
        || first.starts_with("//!")
}
