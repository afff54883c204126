//! The tools of a Responses request, as the plain functions that a model is offered.

use std::collections::HashMap;

use furcate_core::Result;
use furcate_core::json::Json;

use super::custom_input;
use crate::parameters::{IgnoredLog, function_tool, object, string};

/// A tool as its client knows it.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct ToolName {
    pub namespace: Option<String>,
    pub name: String,
}

pub(super) struct Tool {
    pub name: ToolName,
    /// Whether it takes free text, and no JSON.
    pub is_custom: bool,
    /// Its name for the model. That has its namespace only if another tool has the same name.
    offered_name: String,
    description: Option<String>,
    /// The function's other members, such as `parameters`.
    members: Vec<(String, Json)>,
}

#[derive(Default)]
pub(super) struct Tools(Vec<Tool>);

impl Tools {
    /// Leaves out the tools that OpenAI runs on its own servers, such as `web_search`.
    pub fn read(definitions: &Json, log: &IgnoredLog) -> Result<Self> {
        let mut tools = read_list(definitions, None, log)?;
        let mut counts: HashMap<String, usize> = HashMap::new();
        for tool in &tools {
            *counts.entry(tool.offered_name.clone()).or_default() += 1;
        }
        for tool in &mut tools {
            if let Some(namespace) = &tool.name.namespace
                && counts[&tool.offered_name] > 1
            {
                tool.offered_name = format!("{namespace}__{}", tool.name.name);
            }
        }
        Ok(Self(tools))
    }

    pub fn for_chat(&self) -> Json {
        Json::Array(self.0.iter().map(Tool::for_chat).collect())
    }

    /// The tool that the model calls by this name.
    pub fn find(&self, offered_name: &str) -> Option<&Tool> {
        self.0.iter().find(|tool| tool.offered_name == offered_name)
    }

    /// What the model calls each tool.
    pub fn offered_names(&self) -> HashMap<&ToolName, &str> {
        let names = self.0.iter();
        names
            .map(|tool| (&tool.name, tool.offered_name.as_str()))
            .collect()
    }
}

fn read_list(definitions: &Json, namespace: Option<&str>, log: &IgnoredLog) -> Result<Vec<Tool>> {
    let groups =
        definitions.each(
            |definition| match definition.required("type", Json::as_str)? {
                "function" => Ok(vec![Tool::function(definition, namespace)?]),
                "custom" => Ok(vec![Tool::custom(definition, namespace)?]),
                "namespace" => read_namespace(definition, log),
                hosted => {
                    log.note("the tool type", hosted);
                    Ok(Vec::new())
                }
            },
        )?;
    Ok(groups.into_iter().flatten().collect())
}

fn read_namespace(definition: &Json, log: &IgnoredLog) -> Result<Vec<Tool>> {
    let name = definition.required("name", Json::as_str)?;
    let mut tools = definition.required("tools", |tools| read_list(tools, Some(name), log))?;
    // A template has no place for a namespace's description, so it goes before its first tool's.
    if let Some(first) = tools.first_mut()
        && let Some(description) = definition.optional("description", Json::as_str)?
    {
        let own = first.description.take().unwrap_or_default();
        first.description = Some(format!("{description}\n\n{own}"));
    }
    Ok(tools)
}

impl Tool {
    fn function(definition: &Json, namespace: Option<&str>) -> Result<Self> {
        let name = definition.required("name", Json::as_str)?;
        let description = definition.optional("description", Json::as_str)?;
        let mut members = definition.as_object()?.to_vec();
        members.retain(|(key, _)| key == "parameters" || key == "strict");
        Ok(Self {
            name: ToolName {
                namespace: namespace.map(str::to_owned),
                name: name.to_owned(),
            },
            is_custom: false,
            offered_name: name.to_owned(),
            description: description.map(str::to_owned),
            members,
        })
    }

    fn custom(definition: &Json, namespace: Option<&str>) -> Result<Self> {
        let mut description = "The whole input, as plain text.".to_owned();
        if let Some(format) = definition.get("format")
            && let Some(Json::String(grammar)) = format.get("definition")
        {
            description += &format!(" It must follow this grammar:\n{grammar}");
        }
        let input = object([
            ("type", string("string")),
            ("description", string(&description)),
        ]);
        let parameters = object([
            ("type", string("object")),
            ("properties", object([(custom_input::PARAMETER, input)])),
            (
                "required",
                Json::Array(vec![string(custom_input::PARAMETER)]),
            ),
            ("additionalProperties", Json::Bool(false)),
        ]);
        Ok(Self {
            is_custom: true,
            // Strictness makes sure that a call has its one argument.
            members: vec![
                ("parameters".to_owned(), parameters),
                ("strict".to_owned(), Json::Bool(true)),
            ],
            ..Self::function(definition, namespace)?
        })
    }

    fn for_chat(&self) -> Json {
        let mut function = vec![("name".to_owned(), string(&self.offered_name))];
        if let Some(description) = &self.description {
            function.push(("description".to_owned(), string(description)));
        }
        function.extend(self.members.iter().cloned());
        function_tool(Json::Object(function))
    }
}
