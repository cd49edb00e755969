// Checks an HTTPRoute, as JSON on standard input. scripts/gateway-schema copies this to where the schemas are.
import { readFileSync } from "node:fs";
import { HTTPRoute } from "@kubernetes-models/gateway-api/gateway.networking.k8s.io/v1";

new HTTPRoute(JSON.parse(readFileSync(0, "utf8"))).validate();
