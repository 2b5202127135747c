// Swagger UI would otherwise send the specification to an external validator.
SwaggerUIBundle({ url: "openapi.json", dom_id: "#docs", validatorUrl: null });
