//! Resolves names, checks types and expands macros, so that mistakes are found at load.

mod calls;
mod macros;
mod types;

use self::types::Type;
use crate::error::{CompileError, EvalError, Mistake, mistake};
use crate::eval::{Bindings, Global, Node};
use crate::syntax::{self, Expr, Form, Literal};
use crate::value::TYPE_KEY;
use crate::{Environment, Use};

/// A checked expression, ready to be evaluated many times.
#[derive(Debug)]
pub struct Program {
    pub(crate) root: Node,
    yields: Type,
    depth: usize,
    pub(crate) uses: Vec<Use>,
}

/// The names that an expression may use besides the request's.
#[derive(Clone, Copy, Default)]
pub(crate) struct Scope<'a> {
    pub(crate) variables: &'a [(String, Program)],
    pub(crate) params: bool,
    /// Refuses all that the API server does. `builtin://cel` takes a little more.
    pub(crate) strict: bool,
    pub(crate) lacks_authorizer: bool,
    /// Whether it may build an `Object` or a `JSONPatch`.
    pub(crate) has_structs: bool,
    pub(crate) environment: Environment,
}

impl Program {
    /// Compiles a webhook's match condition: a boolean over `object`, `oldObject`, `request` and
    /// `authorizer`.
    pub fn condition(source: &str) -> Result<Self, CompileError> {
        let scope = Scope {
            strict: true,
            ..Scope::default()
        };
        Self::compile(source, scope, &["bool"])
    }

    /// Whether the condition holds for one request.
    pub fn test(&self, bindings: &Bindings<'_>) -> Result<bool, EvalError> {
        let value = bindings.evaluate(&self.root);
        value.and_then(|value| value.truth()).map_err(EvalError)
    }

    /// `wanted` lists the types that the expression may have. Empty means any.
    pub(crate) fn compile(
        source: &str,
        scope: Scope<'_>,
        wanted: &[&str],
    ) -> Result<Self, CompileError> {
        let compile = || {
            let mut compiler = Compiler {
                scope,
                locals: Vec::new(),
                depth: 0,
                mixes_types: false,
                uses: Vec::new(),
            };
            let (root, yields) = compiler.expr(&syntax::parse(source)?)?;
            let name = yields.name.trim_end_matches("_type");
            let is_open = name == "any" || (name == "dyn" && scope.environment.is_kyverno);
            if !wanted.is_empty() && !is_open && !wanted.contains(&name) {
                let wanted = wanted.join(" or ");
                let hint = match yields.name {
                    "dyn" => "; compare it with a value or convert it",
                    _ => "",
                };
                return mistake(0, format!("must evaluate to {wanted}, not {yields}{hint}"));
            }
            Ok(Self {
                root,
                yields,
                depth: compiler.depth,
                uses: compiler.uses,
            })
        };
        compile().map_err(|mistake| mistake.locate(source))
    }
}

type Compiled = Result<(Node, Type), Mistake>;

struct Compiler<'a, 's> {
    scope: Scope<'a>,
    /// The names bound by the macros around the current expression, outermost first.
    locals: Vec<Local<'s>>,
    /// Of the deepest part of the current expression so far, counting what its names stand for.
    depth: usize,
    /// Within the arguments of `format`, a literal's parts need not have one type.
    mixes_types: bool,
    uses: Vec<Use>,
}

struct Local<'s> {
    name: &'s str,
    kind: Type,
    depth: usize,
}

/// Bounds both the recursion of evaluation and the nesting of the values that it builds.
const MAX_DEPTH: usize = 400;

/// Fields that are there, but that the API server does not declare.
const UNDECLARED: [(&str, &str); 4] = [
    ("Request", "uid"),
    ("Request", "object"),
    ("Request", "oldObject"),
    ("Metadata", "uid"),
];

const TYPE_NAMES: &str = "bool bytes double int list map null_type optional_type string type uint \
                          google.protobuf.Duration google.protobuf.Timestamp net.CIDR net.IP";

impl<'s> Compiler<'_, 's> {
    fn expr(&mut self, expr: &Expr<'s>) -> Compiled {
        let siblings = std::mem::take(&mut self.depth);
        let compiled = self.form(expr)?;
        self.depth = siblings.max(self.depth + 1);
        if self.depth > MAX_DEPTH {
            return mistake(expr.at, "nested too deeply, counting the variables it uses");
        }
        Ok(compiled)
    }

    fn form(&mut self, expr: &Expr<'s>) -> Compiled {
        if let Some(known) = self.named(expr)? {
            return Ok(known);
        }
        match &expr.form {
            Form::Literal(Literal::Null) if self.scope.strict => {
                Ok((Node::Constant(Literal::Null), Type::named("null_type")))
            }
            Form::Literal(literal) => Ok(constant(literal)),
            Form::Name(name) => mistake(expr.at, undeclared(name)),
            Form::Select {
                of,
                field,
                optional: true,
            } if self.is_variables(of) => {
                let (node, kind) = self.variable(expr.at, field)?;
                Ok((calls::wrapped(node), kind.inside("optional")))
            }
            Form::Select {
                of,
                field,
                optional,
            } => self.select(expr.at, of, field, *optional),
            Form::Call { name, method, args } => self.call(expr.at, name, *method, args),
            Form::List(items) => self.list(items),
            Form::Map(entries) => self.map(entries),
            Form::Struct(name, fields) => self.structure(expr.at, name, fields),
        }
    }

    /// Compiles an expression that must have the type called `wanted`.
    fn typed(&mut self, expr: &Expr<'s>, wanted: &str) -> Compiled {
        let (node, found) = self.expr(expr)?;
        if found.name != wanted && !found.is_open() {
            return mistake(expr.at, format!("expected {wanted} but found {found}"));
        }
        Ok((node, found))
    }

    /// Resolves a name, which may have dots in it.
    fn named(&mut self, expr: &Expr<'s>) -> Result<Option<(Node, Type)>, Mistake> {
        let Some(name) = expr.dotted_name() else {
            return Ok(None);
        };
        let (first, rest) = name.split_once('.').unwrap_or((&name, ""));
        if let Some(index) = self.locals.iter().rposition(|local| local.name == first) {
            self.depth = self.locals[index].depth;
            let local = (Node::Local(index), self.locals[index].kind.clone());
            return Ok(rest.is_empty().then_some(local));
        }
        if first == "variables" && !rest.is_empty() && !rest.contains('.') {
            return self.variable(expr.at, rest).map(Some);
        }
        let (global, kind) = match &*name {
            "object" => (Global::Field("object"), "dyn"),
            "oldObject" => (Global::Field("oldObject"), "dyn"),
            "request" => (Global::Request, "Request"),
            "namespaceObject" => {
                let (name, arguments) = ("namespaceObject", Vec::new());
                self.uses.push(Use { name, arguments });
                (Global::Namespace, "Namespace")
            }
            name if self.scope.environment.given == Some(name) => (Global::Params, "dyn"),
            name if self.scope.environment.given_fields.contains(&name) => {
                let (of, field) = (Box::new(Node::Global(Global::Params)), name.into());
                return Ok(Some((
                    Node::Select {
                        of,
                        field,
                        optional: false,
                    },
                    Type::named("dyn"),
                )));
            }
            "authorizer" if self.scope.environment.is_kyverno => return Ok(None),
            "params" if self.scope.params => (Global::Params, "dyn"),
            "authorizer" | "authorizer.requestResource" if self.scope.lacks_authorizer => {
                return mistake(expr.at, "a message cannot use 'authorizer'");
            }
            "authorizer" => (Global::Authorizer, "Authorizer"),
            "authorizer.requestResource" => (Global::RequestResource, "ResourceCheck"),
            _ => {
                let known = TYPE_NAMES.split(' ').find(|known| *known == name);
                return Ok(known.map(|name| (Node::Type(name), Type::named("type"))));
            }
        };
        Ok(Some((Node::Global(global), Type::named(kind))))
    }

    fn is_variables(&self, expr: &Expr<'s>) -> bool {
        matches!(expr.form, Form::Name("variables"))
            && self.locals.iter().all(|it| it.name != "variables")
    }

    fn variable(&mut self, at: usize, name: &str) -> Compiled {
        let variables = self.scope.variables;
        let Some(index) = variables.iter().position(|variable| variable.0 == name) else {
            return mistake(at, format!("no variable '{name}' is defined before this"));
        };
        self.depth = variables[index].1.depth;
        Ok(match &variables[index].1 {
            // Inlined, so that a pattern kept in a variable is compiled at load too.
            Program {
                root: Node::Constant(literal),
                ..
            } => constant(literal),
            Program { yields, .. } => (Node::Variable(index), yields.as_variable()),
        })
    }

    fn select(&mut self, at: usize, of: &Expr<'s>, field: &str, optional: bool) -> Compiled {
        let (of, container) = self.expr(of)?;
        let is_hidden =
            self.scope.strict && UNDECLARED.contains(&(container.unwrapped().name, field));
        let Some(mut found) = container.unwrapped().field(field).filter(|_| !is_hidden) else {
            return mistake(at, format!("{container} has no field '{field}'"));
        };
        if optional || container.name == "optional" {
            found = found.inside("optional");
        }
        let (of, field) = (Box::new(of), field.into());
        Ok((
            Node::Select {
                of,
                field,
                optional,
            },
            found,
        ))
    }

    /// The type that a literal's parts start with.
    fn open(&self) -> Type {
        Type::named(if self.mixes_types { "dyn" } else { "any" })
    }

    fn list(&mut self, items: &[(Expr<'s>, bool)]) -> Compiled {
        let mut all = self.open();
        let mut nodes = Vec::new();
        for (item, optional) in items {
            nodes.push((self.member(item, *optional, &mut all)?, *optional));
        }
        Ok((Node::List(nodes), all.inside("list")))
    }

    fn map(&mut self, entries: &[(Expr<'s>, Expr<'s>, bool)]) -> Compiled {
        let (mut keys, mut values) = (self.open(), self.open());
        let mut nodes = Vec::new();
        for (key, value, optional) in entries {
            let key = self.member(key, false, &mut keys)?;
            nodes.push((key, self.member(value, *optional, &mut values)?, *optional));
        }
        Ok((Node::Map(nodes), Type::new("map", vec![keys, values])))
    }

    fn structure(&mut self, at: usize, name: &str, fields: &[(&str, Expr<'s>, bool)]) -> Compiled {
        let kind = match name {
            _ if !self.scope.has_structs => {
                return mistake(at, format!("only a mutation can build a {name}"));
            }
            "Object" => "Object",
            "JSONPatch" => "JSONPatch",
            _ if name.starts_with("Object.") => "Object.field",
            _ => return mistake(at, undeclared(name)),
        };
        let text = |text: &str| Node::Constant(Literal::String(text.into()));
        let mut nodes = vec![(Node::Constant(Literal::Bool(TYPE_KEY)), text(name), false)];
        for (field, value, optional) in fields {
            let Some(mut wanted) = Type::named(kind).field(field) else {
                return mistake(value.at, format!("{name} has no field '{field}'"));
            };
            nodes.push((
                text(field),
                self.member(value, *optional, &mut wanted)?,
                *optional,
            ));
        }
        Ok((Node::Map(nodes), Type::named(kind)))
    }

    /// One part of a literal. Kubernetes wants all parts to have one type, which `all` tracks.
    fn member(&mut self, expr: &Expr<'s>, optional: bool, all: &mut Type) -> Result<Node, Mistake> {
        let (node, found) = if optional {
            let (node, found) = self.typed(expr, "optional")?;
            (node, found.unwrapped().clone())
        } else {
            self.expr(expr)?
        };
        let Some(joined) = all.join(&found) else {
            return mistake(expr.at, format!("expected {all} but found {found}"));
        };
        *all = joined;
        Ok(node)
    }
}

fn constant(literal: &Literal) -> (Node, Type) {
    let name = match literal {
        Literal::Null => "null",
        Literal::Bool(_) => "bool",
        Literal::Int(_) => "int",
        Literal::Uint(_) => "uint",
        Literal::Double(_) => "double",
        Literal::String(_) => "string",
        Literal::Bytes(_) => "bytes",
    };
    (Node::Constant(literal.clone()), Type::named(name))
}

fn undeclared(name: &str) -> String {
    let hint = match name {
        "params" => "; it needs paramKind",
        "http" | "globalContext" | "generator" => {
            "; Wasmgate does not have this library of Kyverno's"
        }
        "kw" => "; the kw libraries are only in Kubewarden's cel-policy module",
        _ => "",
    };
    format!("undeclared reference to '{name}'{hint}")
}
